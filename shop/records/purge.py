"""Deleting what is known of jobs once nobody can need it."""

import sqlalchemy as sa

from shop.batches.rows import has_jobs
from shop.db.dialects import now
from shop.db.tables import adoptions, batches, job_records, jobs, started_keys, switches
from shop.host.runtime import Runtime
from shop.host.switches import STOP
from shop.records.finding import still_known
from shop.records.store import CANCELLED, DAY, DONE

_CHUNK = 500
_r = job_records.c


def purge_records(runtime: Runtime) -> None:
    expired = sa.select(_r.job_id, _r.state).where(_r.expires_at < now()).limit(_CHUNK)
    while True:
        with runtime.database.read() as connection:
            rows = connection.execute(expired).all()
        if not rows:
            break
        _purge(runtime, [row.job_id for row in rows], [row.job_id for row in rows if not row.state])
    has_ended = ~sa.exists().where(jobs.c.job_id == switches.c.name)
    stale = (switches.c.kind == STOP) & (switches.c.since < now() - 60) & has_ended
    # A failed job can be replayed for 30 days, and then corrects its batch's counts.
    long_over = batches.c.state.in_((DONE, CANCELLED)) & (batches.c.ended_at < now() - 31 * DAY)
    for table, old in (
        (switches, stale),
        (started_keys, started_keys.c.expires_at < now()),
        (adoptions, adoptions.c.expires_at < now()),
        (batches, long_over & ~has_jobs),
    ):
        with runtime.database.read() as connection:
            is_needed = connection.scalar(
                sa.select(sa.literal(1)).select_from(table).where(old).limit(1)
            )
        if is_needed:
            with runtime.database.write() as connection:
                connection.execute(sa.delete(table).where(old))


def _purge(runtime: Runtime, job_ids: list[str], unended: list[str]) -> None:
    needed = still_known(runtime, unended)

    def write(connection: sa.Connection) -> None:
        is_expired = _r.expires_at < now()
        later = sa.update(job_records).values(expires_at=now() + DAY)
        connection.execute(later.where(_r.job_id.in_(needed), is_expired))
        connection.execute(sa.delete(job_records).where(_r.job_id.in_(job_ids), is_expired))

    runtime.database.atomically(write)
