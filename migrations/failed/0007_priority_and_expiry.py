"""A replayed job keeps its priority and its expiry."""

import sqlalchemy as sa
from alembic import op

from shop.db.dialects import Moment

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    priority = sa.Column("priority", sa.SmallInteger, nullable=False, server_default="0")
    op.add_column("shop_failed_jobs", priority)
    op.add_column("shop_failed_jobs", sa.Column("expires_at", Moment))
