"""For the back office: the forms that were acted on, and who is logged in to `shop serve`."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

OPTIONS: dict[str, Any] = {
    f"{name}_{option}": value
    for name in ("mysql", "mariadb")
    for option, value in (("engine", "InnoDB"), ("charset", "utf8mb4"), ("collate", "utf8mb4_bin"))
}


def upgrade() -> None:
    for name, more in (("shop_clicks", [sa.Column("result", sa.Text)]), ("shop_sessions", [])):
        op.create_table(
            name,
            sa.Column("id", sa.String(64), primary_key=True),
            *more,
            sa.Column("expires_at", sa.Double, nullable=False),
            **OPTIONS,
        )
