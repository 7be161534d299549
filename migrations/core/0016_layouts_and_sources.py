"""The answers that were given for a file's headers, and the last file from each source."""

import sqlalchemy as sa
from alembic import op

from shop.db.dialects import TABLE_OPTIONS, Id, LongText, Moment

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.create_table(
        "shop_layouts",
        sa.Column("id", Id, primary_key=True),
        sa.Column("kind", sa.String(190), nullable=False),
        sa.Column("signature", sa.String(64), nullable=False),
        sa.Column("headers", LongText, nullable=False),
        sa.Column("answers", LongText, nullable=False),
        sa.Column("saved_at", Moment, nullable=False),
        **TABLE_OPTIONS,
    )
    op.create_index("shop_layouts_headers", "shop_layouts", ["kind", "signature"], unique=True)
    op.create_table(
        "shop_import_sources",
        sa.Column("source", sa.String(64), primary_key=True),
        sa.Column("digest", sa.String(64), nullable=False),
        **TABLE_OPTIONS,
    )
