"""The addresses that get no mailing, and the mail servers that are in trouble."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

OPTIONS: dict[str, Any] = {
    f"{name}_{option}": value
    for name in ("mysql", "mariadb")
    for option, value in (("engine", "InnoDB"), ("charset", "utf8mb4"), ("collate", "utf8mb4_bin"))
}


def upgrade() -> None:
    op.create_table(
        "shop_suppressions",
        sa.Column("address_key", sa.String(64), primary_key=True),
        sa.Column("why", sa.String(64), nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        **OPTIONS,
    )
    op.create_table(
        "shop_mailer_troubles",
        sa.Column("mailer", sa.String(190), primary_key=True),
        sa.Column("reason", sa.Text, nullable=False),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("since", "tried_at", "wait")),
        **OPTIONS,
    )
