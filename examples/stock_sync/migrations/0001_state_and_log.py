"""What was pushed, and when."""

import sqlalchemy as sa
from alembic import op

from shop.transfers import Amount

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "stock_sync_state",
        sa.Column("combination_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("quantity", Amount, nullable=False),
    )
    op.create_table(
        "stock_sync_log",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("combination_id", sa.Integer, nullable=False),
        sa.Column("quantity", Amount, nullable=False),
        sa.Column("pushed_at", sa.DateTime, nullable=False),
    )
