"""The mails that a server has just refused, and resuming a mailing."""

import sqlalchemy as sa
from alembic import op

from shop.db.dialects import TABLE_OPTIONS, Moment

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.create_table(
        "shop_mail_refusals",
        sa.Column("job_id", sa.String(36), primary_key=True),
        sa.Column("mailer", sa.String(190), nullable=False),
        sa.Column("answer", sa.String(64), nullable=False),
        sa.Column("is_open", sa.SmallInteger, nullable=False),
        sa.Column("is_its_own", sa.SmallInteger, nullable=False),
        sa.Column("refused_at", Moment, nullable=False),
        **TABLE_OPTIONS,
    )
    op.create_index("shop_mail_refusals_open", "shop_mail_refusals", ["mailer", "is_open"])
    for table, name in (
        ("shop_mailer_troubles", "is_suspected"),
        ("shop_mailings", "is_for_everyone"),
        ("shop_mailing_recipients", "resumed"),
    ):
        op.add_column(table, sa.Column(name, sa.SmallInteger, nullable=False, server_default="0"))
    op.add_column("shop_mailings", sa.Column("starts_at", Moment))
