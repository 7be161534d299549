"""Deleting failed jobs for good. One that is being replayed is left alone."""

from functools import partial

import sqlalchemy as sa

from shop.brokers.claims import Claim
from shop.db.database import Database
from shop.db.dialects import delete_by_id, read_clock
from shop.db.tables import failed_jobs, jobs, key_holders
from shop.failed.listing import CHUNK, Selection, chunks_of
from shop.failed.replay import not_running
from shop.host.runtime import Runtime
from shop.jobs.ending import Ending, end_jobs
from shop.jobs.outcomes import CANCELLED, Entry, Outcome

KEPT_DAYS = 30

_c = failed_jobs.c


def remove(runtime: Runtime, selection: Selection) -> int:
    return sum(delete_failed(runtime, ids) for ids in chunks_of(runtime, selection))


def delete_failed(runtime: Runtime, ids: list[int], database: Database | None = None) -> int:
    statement = delete_by_id(failed_jobs).where(_c.id.in_(ids), not_running)

    def delete(connection: sa.Connection) -> list[str]:
        doomed = sa.select(_c.job_id).where(_c.id.in_(ids), not_running).with_for_update()
        job_ids = list(connection.scalars(doomed))
        connection.execute(statement)
        return job_ids

    job_ids = (database or runtime.failure_database).atomically(delete)
    # If this is cut, the purge of records and the sweeps finish it.
    runtime.database.atomically(partial(_end, runtime, job_ids))
    return len(job_ids)


def purge(runtime: Runtime, days: float = KEPT_DAYS, dry_run: bool = False) -> int:
    """Spares a job for which others wait, since they would then go on without it."""
    is_awaited = sa.exists().where(jobs.c.order_key == key_holders.c.order_key)
    with runtime.database.read() as connection:
        awaited = set(connection.scalars(sa.select(key_holders.c.job_id).where(is_awaited)))
    with runtime.failure_database.read() as connection:
        old = _c.failed_at <= read_clock(connection) - days * 86400
        rows = connection.execute(sa.select(_c.id, _c.job_id).where(old))
        ids = [number for number, job_id in rows if job_id not in awaited]
    if dry_run:
        return len(ids)
    return sum(
        delete_failed(runtime, ids[start : start + CHUNK]) for start in range(0, len(ids), CHUNK)
    )


def _end(runtime: Runtime, job_ids: list[str], connection: sa.Connection) -> None:
    # A broker may have delivered a job twice, and the copy is still to run.
    queued = set(connection.scalars(sa.select(jobs.c.job_id).where(jobs.c.job_id.in_(job_ids))))
    endings = [
        Ending(Claim(b"", 0, known_id=id), Outcome(CANCELLED, Entry(id, "", "", {}, CANCELLED)))
        for id in job_ids
        if id not in queued
    ]
    end_jobs(runtime, endings, connection)
