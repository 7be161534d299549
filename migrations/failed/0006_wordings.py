"""The wording and the values of a reason and a description, for a page to translate."""

import sqlalchemy as sa
from alembic import op

from shop.db.dialects import LongText

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("shop_failed_jobs", sa.Column("wordings", LongText))
