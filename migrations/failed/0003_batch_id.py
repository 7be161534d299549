"""The batch whose counts a failed job's replay corrects."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("shop_failed_jobs", sa.Column("batch_id", sa.String(36)))
