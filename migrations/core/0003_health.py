"""What the doctor needs to know of workers and actors, and a job's count of cuts."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

OPTIONS: dict[str, Any] = {
    f"{name}_{option}": value
    for name in ("mysql", "mariadb")
    for option, value in (("engine", "InnoDB"), ("charset", "utf8mb4"), ("collate", "utf8mb4_bin"))
}


def upgrade() -> None:
    op.add_column(
        "shop_jobs", sa.Column("cuts", sa.SmallInteger, nullable=False, server_default="0")
    )
    op.add_column("shop_workers", sa.Column("report", sa.Text))
    op.create_table(
        "shop_actors",
        sa.Column("name", sa.String(190), primary_key=True),
        sa.Column("done", sa.BigInteger, nullable=False),
        sa.Column("longest_run", sa.Double, nullable=False),
        sa.Column("failures_in_a_row", sa.BigInteger, nullable=False),
        sa.Column("retry_due_at", sa.Double, nullable=False),
        **OPTIONS,
    )
