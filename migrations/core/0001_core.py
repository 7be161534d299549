"""The queue, and the tables of the built-in jobs."""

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


def _where_set(column: str) -> dict[str, Any]:
    condition = sa.text(f"{column} IS NOT NULL")
    return {"postgresql_where": condition, "sqlite_where": condition}


def upgrade() -> None:
    op.create_table(
        "shop_jobs",
        sa.Column("id", ID, primary_key=True),
        sa.Column("queue", sa.String(190), nullable=False),
        sa.Column("state", sa.SmallInteger, nullable=False, server_default="0"),
        sa.Column("lane", sa.String(190), nullable=False, server_default=""),
        sa.Column("available_at", MOMENT, nullable=False),
        sa.Column("queued_at", MOMENT, nullable=False),
        sa.Column("token", sa.BigInteger),
        sa.Column("lease_until", MOMENT),
        sa.Column("attempts", sa.Integer, nullable=False, server_default="0"),
        sa.Column("deaths", sa.SmallInteger, nullable=False, server_default="0"),
        sa.Column("alone", sa.SmallInteger, nullable=False, server_default="0"),
        sa.Column("origin", sa.String(64)),
        sa.Column("unique_key", sa.String(64)),
        sa.Column("body", BYTES, nullable=False),
        sa.Index("shop_jobs_claim", "queue", "state", "lane", "available_at", "id"),
        sa.Index("shop_jobs_origin", "origin", unique=True, **_where_set("origin")),
        sa.Index("shop_jobs_unique_key", "unique_key", **_where_set("unique_key")),
        **OPTIONS,
    )
    op.create_table(
        "shop_lanes",
        sa.Column("name", sa.String(190), primary_key=True),
        **OPTIONS,
    )
    op.create_table(
        "shop_starts",
        sa.Column("token", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("job_id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("lane", sa.String(190), nullable=False),
        sa.Column("counts_until", MOMENT, nullable=False),
        sa.Index("shop_starts_lane", "lane", "counts_until"),
        **OPTIONS,
    )
    op.create_table(
        "shop_workers",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("host", sa.String(255), nullable=False),
        sa.Column("process", sa.Integer, nullable=False),
        sa.Column("queues", sa.Text, nullable=False),
        sa.Column("code_release", sa.Text, nullable=False),
        sa.Column("interpreter", sa.Text, nullable=False),
        sa.Column("transports", sa.Text, nullable=False),
        sa.Column("mailer", sa.Text, nullable=False),
        sa.Column("data_folder_id", sa.String(64), nullable=False),
        sa.Column("started_at", MOMENT, nullable=False),
        sa.Column("seen_at", MOMENT, nullable=False),
        sa.Column("alive_until", MOMENT, nullable=False),
        sa.Index("shop_workers_alive", "alive_until"),
        **OPTIONS,
    )
    op.create_table(
        "shop_activity",
        sa.Column("hour", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("done", sa.BigInteger, nullable=False),
        sa.Column("failed", sa.BigInteger, nullable=False),
        **OPTIONS,
    )
    op.create_table(
        "shop_switches",
        sa.Column("kind", sa.String(16), primary_key=True),
        sa.Column("name", sa.String(190), primary_key=True),
        sa.Column("since", MOMENT, nullable=False),
        **OPTIONS,
    )
    op.create_table(
        "shop_settings",
        sa.Column("name", sa.String(190), primary_key=True),
        sa.Column("value", LONG_TEXT, nullable=False),
        **OPTIONS,
    )
    op.create_table(
        "shop_tasks",
        sa.Column("name", sa.String(190), primary_key=True),
        sa.Column("schedule", sa.Text, nullable=False),
        sa.Column("next_run_at", MOMENT, nullable=False),
        sa.Column("last_run_at", MOMENT),
        sa.Column("token", sa.BigInteger),
        sa.Column("lease_until", MOMENT),
        sa.Column("failed_at", MOMENT),
        sa.Column("reason", sa.Text),
        sa.Column("exception", LONG_TEXT),
        **OPTIONS,
    )
    op.create_table(
        "shop_alerts",
        sa.Column("topic", sa.String(190), primary_key=True),
        sa.Column("is_open", sa.SmallInteger, nullable=False),
        sa.Column("sent_at", MOMENT, nullable=False),
        sa.Column("busy_until", MOMENT, nullable=False),
        **OPTIONS,
    )
    op.create_table(
        "shop_mail_receipts",
        sa.Column("mail_id", sa.String(64), primary_key=True),
        sa.Column("recipient", sa.String(64), primary_key=True),
        sa.Column("accepted_at", MOMENT, nullable=False),
        sa.Index("shop_mail_receipts_age", "accepted_at"),
        **OPTIONS,
    )
    op.create_table(
        "shop_mailings",
        sa.Column("id", ID, primary_key=True),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("owner", sa.String(190)),
        sa.Column("sender", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("text_template", LONG_TEXT),
        sa.Column("html_template", LONG_TEXT),
        sa.Column("unsubscribe_url", sa.Text),
        sa.Column("duplicates", sa.Integer, nullable=False, server_default="0"),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("reason", sa.Text),
        **OPTIONS,
    )
    op.create_table(
        "shop_mailing_recipients",
        sa.Column("mailing_id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("line", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("address", sa.Text, nullable=False),
        sa.Column("address_key", sa.String(64)),
        sa.Column("variables", LONG_TEXT, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Index("shop_mailing_recipients_once", "mailing_id", "address_key", unique=True),
        sa.Index("shop_mailing_recipients_state", "mailing_id", "state", "line"),
        **OPTIONS,
    )
    op.create_table(
        "shop_transfers",
        sa.Column("id", ID, primary_key=True),
        sa.Column("direction", sa.String(8), nullable=False),
        sa.Column("kind", sa.String(190), nullable=False),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("owner", sa.String(190)),
        sa.Column("file_name", sa.Text, nullable=False),
        sa.Column("path", sa.Text),
        sa.Column("options", LONG_TEXT, nullable=False),
        sa.Column("progress", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("total", sa.BigInteger),
        sa.Column("outcome", LONG_TEXT),
        sa.Column("reason", sa.Text),
        sa.Column("token", sa.BigInteger),
        sa.Column("lease_until", MOMENT),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("finished_at", MOMENT),
        sa.Index("shop_transfers_owner", "direction", "owner", "id"),
        **OPTIONS,
    )
    op.create_table(
        "shop_admins",
        sa.Column("id", ID, primary_key=True),
        sa.Column("name", sa.String(190), nullable=False),
        sa.Column("password_hash", sa.Text, nullable=False),
        sa.Column("rights", sa.Text, nullable=False),
        sa.Column("is_super", sa.SmallInteger, nullable=False),
        sa.Index("shop_admins_name", "name", unique=True),
        **OPTIONS,
    )
    op.create_table(
        "shop_throttles",
        sa.Column("name", sa.String(64), primary_key=True),
        sa.Column("moments", sa.Text, nullable=False),
        sa.Column("expires_at", MOMENT, nullable=False),
        **OPTIONS,
    )
