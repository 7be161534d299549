"""The failed jobs, which may have a database of their own."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0001"
down_revision = None

MYSQL = ("mysql", "mariadb")
ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
BYTES = sa.LargeBinary().with_variant(mysql.LONGBLOB(), *MYSQL)
LONG_TEXT = sa.Text().with_variant(mysql.LONGTEXT(), *MYSQL)
MOMENT = sa.Double[float]()
OPTIONS: dict[str, Any] = {"sqlite_autoincrement": True} | {
    f"{name}_{option}": value
    for name in MYSQL
    for option, value in (("engine", "InnoDB"), ("charset", "utf8mb4"), ("collate", "utf8mb4_bin"))
}


def upgrade() -> None:
    op.create_table(
        "shop_failed_jobs",
        sa.Column("id", ID, primary_key=True),
        sa.Column("origin", sa.String(64)),
        sa.Column("queue", sa.String(190), nullable=False),
        sa.Column("actor", sa.String(190), nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("failed_at", MOMENT, nullable=False),
        sa.Column("cause", sa.String(64), nullable=False),
        sa.Column("subject", sa.String(64)),
        sa.Column("replaying_until", MOMENT),
        sa.Column("description", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("exception", LONG_TEXT, nullable=False),
        sa.Column("body", BYTES, nullable=False),
        sa.Index("shop_failed_jobs_actor", "actor", "id"),
        sa.Index("shop_failed_jobs_cause", "cause", "id"),
        sa.Index("shop_failed_jobs_origin", "origin", unique=True),
        sa.Index("shop_failed_jobs_queue", "queue", "id"),
        sa.Index("shop_failed_jobs_subject", "subject"),
        **OPTIONS,
    )
