"""The job that runs a transfer, which holds it and knows its progress."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("shop_transfers", sa.Column("job_id", sa.String(36)))
