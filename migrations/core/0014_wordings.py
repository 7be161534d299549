"""Beside each reason, its wording and its values, for a page to translate."""

import sqlalchemy as sa
from alembic import op

from shop.db.dialects import LongText

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    for name in (
        "job_records",
        "tasks",
        "mailer_troubles",
        "mailings",
        "mailing_recipients",
        "transfers",
    ):
        op.add_column(f"shop_{name}", sa.Column("wordings", LongText))
