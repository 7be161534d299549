"""Finding a job by its id, and what is known of it: progress, cursor, attempts and result.

`job_id` and `actor` stay empty in the rows that an older release writes. They are filled
in from the body before a look-up.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0004"
down_revision = "0003"

OPTIONS: dict[str, Any] = {
    f"{name}_{option}": value
    for name in ("mysql", "mariadb")
    for option, value in (("engine", "InnoDB"), ("charset", "utf8mb4"), ("collate", "utf8mb4_bin"))
}
LongText = sa.Text().with_variant(mysql.LONGTEXT(), "mysql", "mariadb")


def upgrade() -> None:
    for column in (
        sa.Column("job_id", sa.String(36)),
        sa.Column("actor", sa.String(190)),
        sa.Column("progress", sa.String(64)),
        sa.Column("has_record", sa.SmallInteger, nullable=False, server_default="0"),
    ):
        op.add_column("shop_jobs", column)
    op.create_index("shop_jobs_job_id", "shop_jobs", ["job_id"])
    op.create_index("shop_jobs_actor", "shop_jobs", ["actor", "id"])

    op.create_table(
        "shop_job_records",
        sa.Column("job_id", sa.String(36), primary_key=True),
        sa.Column("queue", sa.String(190), nullable=False),
        sa.Column("actor", sa.String(190), nullable=False),
        sa.Column("token", sa.BigInteger),
        sa.Column("cursor_value", LongText),
        sa.Column("cursor_at_failure", sa.String(64)),
        sa.Column("trying_since", sa.Double),
        sa.Column("history", LongText),
        sa.Column("reason", sa.Text),
        sa.Column("progress", sa.String(64)),
        sa.Column("state", sa.String(16)),
        sa.Column("attempts", sa.Integer),
        sa.Column("description", sa.Text),
        sa.Column("result", LongText),
        sa.Column("ended_at", sa.Double),
        sa.Column("expires_at", sa.Double, nullable=False),
        **OPTIONS,
    )
    op.create_index("shop_job_records_state", "shop_job_records", ["state", "queue", "ended_at"])
    op.create_index("shop_job_records_actor", "shop_job_records", ["actor", "state", "ended_at"])
    op.create_index("shop_job_records_expiry", "shop_job_records", ["expires_at"])

    op.create_table(
        "shop_started_keys",
        sa.Column("unique_key", sa.String(64), primary_key=True),
        sa.Column("job_id", sa.String(36), nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        **OPTIONS,
    )
    op.create_index("shop_started_keys_job", "shop_started_keys", ["job_id"])
    op.create_index("shop_started_keys_expiry", "shop_started_keys", ["expires_at"])
