"""What made each key, the job that owns a batch, a job's fresh starts, and adopted jobs."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

OPTIONS: dict[str, Any] = {
    f"{name}_{option}": value
    for name in ("mysql", "mariadb")
    for option, value in (("engine", "InnoDB"), ("charset", "utf8mb4"), ("collate", "utf8mb4_bin"))
}


def upgrade() -> None:
    for table, name, length in (
        ("shop_jobs", "keyed_by", 16),
        ("shop_key_holders", "keyed_by", 16),
        ("shop_key_holders", "actor", 190),
    ):
        op.add_column(table, sa.Column(name, sa.String(length), nullable=False, server_default=""))
    _index_where("shop_jobs_keyed_by", "shop_jobs", ["actor", "keyed_by"], "lane <> ''")
    op.create_index("shop_key_holders_keyed_by", "shop_key_holders", ["actor", "keyed_by"])
    _note_todays_queues()

    op.add_column("shop_batches", sa.Column("job_id", sa.String(36)))
    op.add_column("shop_batches", sa.Column("then_key", sa.String(64)))
    _index_where("shop_batches_job_id", "shop_batches", ["job_id"], "job_id IS NOT NULL")

    fresh_starts = sa.Column("fresh_starts", sa.SmallInteger, nullable=False, server_default="0")
    op.add_column("shop_job_records", fresh_starts)
    op.add_column("shop_job_records", sa.Column("first_resumed_at", sa.Double))

    op.create_table(
        "shop_adoptions",
        sa.Column("delivery", sa.String(64), primary_key=True),
        sa.Column("expires_at", sa.Double, nullable=False),
        **OPTIONS,
    )
    op.create_index("shop_adoptions_expiry", "shop_adoptions", ["expires_at"])


def _index_where(name: str, table: str, columns: list[str], condition: str) -> None:
    where = sa.text(condition)
    op.create_index(name, table, columns, postgresql_where=where, sqlite_where=where)


def _note_todays_queues() -> None:
    """The keys that are stored by now are digests of a queue's name too, which may not last."""
    connection = op.get_bind()
    served = connection.scalars(sa.text("SELECT DISTINCT queues FROM shop_workers"))
    names = {name for queues in served for name in queues.split(",") if name}
    names.update(connection.scalars(sa.text("SELECT DISTINCT queue FROM shop_jobs")))
    note = sa.text("INSERT INTO shop_switches (kind, name, since) VALUES ('key-queue', :name, 0)")
    for name in sorted(names):
        connection.execute(note, {"name": name})
