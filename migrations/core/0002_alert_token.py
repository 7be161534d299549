"""A token for the lease on sending alerts."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("shop_alerts", sa.Column("token", sa.BigInteger))
