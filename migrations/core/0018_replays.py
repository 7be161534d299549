"""Finding the records of one batch, and of the jobs that were replayed together."""

import sqlalchemy as sa
from alembic import op

from shop.db.dialects import only_where_set

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    table = "shop_job_records"
    op.add_column(table, sa.Column("replay_id", sa.String(36)))
    for column in ("batch_id", "replay_id"):
        op.create_index(f"{table}_{column}", table, [column], **only_where_set(column))
