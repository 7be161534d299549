"""All that keeps tables and folders from growing for ever, and when it runs."""

from typing import Any

import sqlalchemy as sa

from shop.actors.mail.retention import purge_receipts
from shop.actors.mailings.retention import purge_mailings
from shop.actors.transfers.retention import purge_transfers
from shop.batches import rows as batches
from shop.db import tables
from shop.db.database import Database
from shop.db.dialects import now
from shop.failed import removal
from shop.health.statistics import OLD_MINUTES
from shop.host.presence import LONG_GONE_WORKERS
from shop.host.runtime import Runtime, current_runtime
from shop.limits.blocking import UNUSED_KEY_HOLDS
from shop.records.cancelling import STALE_STOP_REQUESTS
from shop.records.purge import purge_records
from shop.schedule.status import forget_old_failures
from shop.schedule.tasks import FAILED_JOBS_PURGE, MAINTENANCE_PURGE, recurring

_WITH_AN_EXPIRY = (
    tables.started_keys,
    tables.adoptions,
    tables.throttles,
    tables.clicks,
    tables.sessions,
)
_OLD_ROWS: list[tuple[sa.Table, Any]] = [
    *((table, table.c.expires_at < now()) for table in _WITH_AN_EXPIRY),
    (tables.switches, STALE_STOP_REQUESTS),
    (tables.switches, UNUSED_KEY_HOLDS),
    (tables.batches, batches.LONG_OVER),
]
# The database must read a whole table to find these.
_OLD_ROWS_AT_NIGHT: list[tuple[sa.Table, Any]] = [
    (tables.starts, tables.starts.c.counts_until < now()),
    (tables.workers, LONG_GONE_WORKERS),
    (tables.mail_refusals, tables.mail_refusals.c.refused_at < now() - 7 * 86400),
    (tables.actor_minutes, OLD_MINUTES),
]


def purge_every_minute(runtime: Runtime) -> None:
    """Each worker calls this."""
    purge_records(runtime)
    _delete(runtime.database, _OLD_ROWS)


@recurring("0 4 * * *", name=FAILED_JOBS_PURGE)
def purge_failed_jobs() -> None:
    """Deletes the jobs that failed over 30 days ago."""
    removal.purge(current_runtime())


@recurring("30 3 * * *", name=MAINTENANCE_PURGE)
def purge_everything_old() -> None:
    """Deletes old records, imports, exports and mailings."""
    runtime = current_runtime()
    for purge in (purge_every_minute, purge_transfers, purge_receipts, purge_mailings):
        purge(runtime)
    _delete(runtime.database, _OLD_ROWS_AT_NIGHT)
    runtime.database.atomically(forget_old_failures)


def _delete(database: Database, old_rows: list[tuple[sa.Table, Any]]) -> None:
    for table, is_old in old_rows:
        # A look first, since on SQLite even an empty delete takes the one write lock.
        with database.read() as connection:
            found = connection.scalar(sa.select(1).select_from(table).where(is_old).limit(1))
        if found:
            with database.write() as connection:
                connection.execute(sa.delete(table).where(is_old))
