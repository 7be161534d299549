"""Whether a failed job's `on_failure` was sent."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("shop_failed_jobs", sa.Column("handled", sa.SmallInteger))
