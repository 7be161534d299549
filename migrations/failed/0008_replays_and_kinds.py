"""A failed job's class of exception, and finding those of one batch or one replay."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    table = "shop_failed_jobs"
    op.add_column(table, sa.Column("replay_id", sa.String(36)))
    op.add_column(table, sa.Column("error", sa.String(190)))
    for column in ("batch_id", "replay_id"):
        op.create_index(f"{table}_{column}", table, [column])
