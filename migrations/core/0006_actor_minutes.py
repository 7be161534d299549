"""What each actor's jobs have done, minute by minute."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

OPTIONS: dict[str, Any] = {
    f"{name}_{option}": value
    for name in ("mysql", "mariadb")
    for option, value in (("engine", "InnoDB"), ("charset", "utf8mb4"), ("collate", "utf8mb4_bin"))
}


def upgrade() -> None:
    buckets = [f"{kind}_{number}" for kind in ("wait", "run") for number in range(10)]
    op.create_table(
        "shop_actor_minutes",
        sa.Column("minute", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("actor", sa.String(190), primary_key=True),
        *(
            sa.Column(name, sa.BigInteger, nullable=False, server_default="0")
            for name in ("done", "retried", "failed", *buckets)
        ),
        *(
            sa.Column(name, sa.Double, nullable=False, server_default="0")
            for name in ("wait_seconds", "run_seconds")
        ),
        **OPTIONS,
    )
