"""Moving on the batches that a race or a crash has left stuck."""

from functools import partial

import sqlalchemy as sa

from shop.batches import rows
from shop.batches.cancelling import BATCH_REASON, MOST_IN_ONE_GO, give_up_batch
from shop.brokers.sql.table import READY
from shop.db.database import SHORT_LOCK_WAIT
from shop.db.dialects import now
from shop.db.tables import batches, jobs
from shop.host.runtime import Runtime
from shop.jobs.outcomes import CANCELLED, RUNNING
from shop.records.cancelling import cancel_waiting
from shop.records.finding import still_known
from shop.records.store import DAY

_OPEN_FOR = 3600
_c, _b = jobs.c, batches.c


def sweep_batches(runtime: Runtime) -> None:
    _end_batches(runtime)
    _empty_cancelled_batches(runtime)


def _end_batches(runtime: Runtime) -> None:
    long_ago = now() - _OPEN_FOR
    sent_lately = rows.has_jobs.where(_c.queued_at > long_ago)
    is_idle = (_b.state == rows.OPEN) & (_b.last_sent_at < long_ago) & ~sent_lately
    is_over = (_b.state == RUNNING) & ~rows.has_jobs
    with runtime.database.read() as connection:
        idle = connection.execute(sa.select(_b.id, _b.job_id).where(is_idle)).all()
        over = list(connection.scalars(sa.select(_b.id).where(is_over)))
    owners = still_known(runtime, [job_id for _, job_id in idle if job_id])
    for batch_id, job_id in idle:
        if job_id not in owners:
            runtime.database.atomically(
                partial(_give_up, runtime, batch_id, job_id), SHORT_LOCK_WAIT
            )
    for batch_id in over:
        runtime.database.atomically(
            partial(rows.finish_if_over, batch_id=batch_id), SHORT_LOCK_WAIT
        )


def _give_up(
    runtime: Runtime, batch_id: str, job_id: str | None, connection: sa.Connection
) -> None:
    why = "it stayed open for an hour after its last send"
    is_as_seen = (_b.state == rows.OPEN, _b.job_id == job_id)
    give_up_batch(runtime, connection, batch_id, why, *is_as_seen, most=MOST_IN_ONE_GO)


def _empty_cancelled_batches(runtime: Runtime) -> None:
    """Of the jobs that were committed late, or were too many. A replayed one was asked for."""
    is_left = (_c.state <= READY, _c.origin.is_(None))
    lately = (_b.state == CANCELLED) & (_b.ended_at > now() - DAY)
    with runtime.database.read() as connection:
        query = sa.select(_b.id).where(lately, rows.has_jobs.where(*is_left))
        batch_ids = list(connection.scalars(query))

    def cancel_some(batch_id: str, connection: sa.Connection) -> list[int]:
        some = sa.select(_c.id).where(_c.batch_id == batch_id, *is_left).limit(MOST_IN_ONE_GO)
        row_ids = list(connection.scalars(some))
        return cancel_waiting(runtime, connection, row_ids, BATCH_REASON)

    for batch_id in batch_ids:
        while runtime.database.atomically(partial(cancel_some, batch_id), SHORT_LOCK_WAIT):
            pass
