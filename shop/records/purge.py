"""Deleting what is known of jobs once nobody can need it."""

import sqlalchemy as sa

from shop.db.dialects import now
from shop.db.tables import job_records
from shop.host.runtime import Runtime
from shop.records.finding import still_known
from shop.records.store import DAY

_CHUNK = 2000
_r = job_records.c


def purge_records(runtime: Runtime) -> None:
    expired = sa.select(_r.job_id, _r.state).where(_r.expires_at < now()).limit(_CHUNK)
    while True:
        with runtime.database.read() as connection:
            rows = connection.execute(expired).all()
        if not rows:
            break
        _purge(runtime, [row.job_id for row in rows], [row.job_id for row in rows if not row.state])


def _purge(runtime: Runtime, job_ids: list[str], unended: list[str]) -> None:
    needed = still_known(runtime, unended)

    def write(connection: sa.Connection) -> None:
        is_expired = _r.expires_at < now()
        later = sa.update(job_records).values(expires_at=now() + DAY)
        connection.execute(later.where(_r.job_id.in_(needed), is_expired))
        connection.execute(sa.delete(job_records).where(_r.job_id.in_(job_ids), is_expired))

    runtime.database.atomically(write)
