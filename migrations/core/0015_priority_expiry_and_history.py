"""A job's priority and expiry, its times in its record, and what a batch's listing shows."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from shop.db.dialects import LongText, Moment, only_where_set

revision = "0015"
down_revision = "0014"

_COLUMNS: dict[str, dict[str, Any]] = {
    "shop_jobs": {"expires_at": Moment, "started_at": Moment},
    "shop_job_records": {"sent_at": Moment, "started_at": Moment, "failure": LongText},
    "shop_batches": {"name": sa.String(190), "actors": sa.Text, "then_id": sa.String(36)},
}


def upgrade() -> None:
    for table, columns in _COLUMNS.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind))
    for table, name, kind in (
        ("shop_jobs", "priority", sa.SmallInteger),
        ("shop_job_records", "priority", sa.SmallInteger),
        ("shop_actor_minutes", "expired", sa.BigInteger),
    ):
        op.add_column(table, sa.Column(name, kind, nullable=False, server_default="0"))
    op.create_index("shop_jobs_expiry", "shop_jobs", ["expires_at"], **only_where_set("expires_at"))
    in_turn = ["priority", "available_at", "id"]
    _replace_index("shop_jobs_claim", ["queue", "state", "lane", *in_turn])
    _replace_index(
        "shop_jobs_limit_key", ["limit_key", "state", *in_turn], **only_where_set("limit_key")
    )


def _replace_index(name: str, columns: list[str], **options: Any) -> None:
    if op.get_bind().dialect.name in ("mysql", "mariadb"):
        # In one statement, as running workers name the index in their queries.
        op.execute(
            f"ALTER TABLE shop_jobs DROP INDEX {name}, ADD INDEX {name} ({', '.join(columns)})"
        )
    else:
        op.drop_index(name, "shop_jobs")
        op.create_index(name, "shop_jobs", columns, **options)
