"""Order and limits by key, and batches."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0005"
down_revision = "0004"

OPTIONS: dict[str, Any] = {
    f"{name}_{option}": value
    for name in ("mysql", "mariadb")
    for option, value in (("engine", "InnoDB"), ("charset", "utf8mb4"), ("collate", "utf8mb4_bin"))
}


def upgrade() -> None:
    for name, length, others in (
        ("order_key", 64, ["id"]),
        ("limit_key", 64, ["state", "available_at", "id"]),
        ("batch_id", 36, []),
    ):
        op.add_column("shop_jobs", sa.Column(name, sa.String(length)))
        is_set = sa.text(f"{name} IS NOT NULL")
        op.create_index(
            f"shop_jobs_{name}",
            "shop_jobs",
            [name, *others],
            postgresql_where=is_set,
            sqlite_where=is_set,
        )
    op.add_column("shop_job_records", sa.Column("batch_id", sa.String(36)))

    op.create_table(
        "shop_key_holders",
        sa.Column("order_key", sa.String(64), primary_key=True),
        sa.Column("job_id", sa.String(36), nullable=False),
        **OPTIONS,
    )
    op.create_index("shop_key_holders_job", "shop_key_holders", ["job_id"])

    op.create_table(
        "shop_batches",
        sa.Column("id", sa.String(36), primary_key=True),
        sa.Column("state", sa.String(16), nullable=False),
        *(
            sa.Column(name, sa.BigInteger, nullable=False, server_default="0")
            for name in ("done", "failed", "cancelled")
        ),
        sa.Column("then_queue", sa.String(190)),
        sa.Column("then_body", sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql", "mariadb")),
        sa.Column("last_sent_at", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double),
        **OPTIONS,
    )
    op.create_index("shop_batches_state", "shop_batches", ["state", "ended_at"])
