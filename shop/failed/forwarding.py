"""Moving failed jobs on to their own database, for a shop that gives them one.

A job fails into the shop database first, in the transaction that takes it out of the
queue. So an outage of the other database holds up no job.
"""

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from shop.db.dialects import delete_by_id, insert_missing
from shop.db.large_bodies import insert_with_body
from shop.db.leases import heartbeat
from shop.db.tables import failed_jobs
from shop.errors import Unavailable
from shop.failed.store import lease_on
from shop.host.runtime import Runtime

_c = failed_jobs.c
_COPIED = [each for each in _c if each.name not in ("id", "token", "replaying_until")]
_OLDEST = sa.select(_c.id).order_by(_c.id).limit(100)


def forward_failed_jobs(runtime: Runtime) -> None:
    if runtime.failure_database is runtime.database:
        return
    refusal = None
    while True:
        moved = 0
        for (number,) in runtime.database.ask(_OLDEST):
            try:
                moved += _forward(runtime, number)
            except (Unavailable, DBAPIError) as error:
                # This raises in an outage. Otherwise only that row was refused, as for its size.
                runtime.failure_database.clock()
                refusal = error
        if not moved:
            break
    if refusal:
        raise refusal


def count_unforwarded(runtime: Runtime) -> int:
    if runtime.failure_database is runtime.database:
        return 0
    with runtime.database.read() as connection:
        return connection.execute(sa.select(sa.func.count(_c.id))).scalar_one()


def _forward(runtime: Runtime, number: int) -> bool:
    # With no lease, a slow second worker would bring back a job that was replayed meanwhile.
    lease = lease_on(runtime.database, number, runtime.lease_terms)
    if not lease.acquire():
        return False
    is_copied = False
    try:
        with runtime.database.read() as source:
            row = source.execute(sa.select(*_COPIED).where(_c.id == number)).mappings().one()
        with heartbeat(lease.renew, lease.terms.renew_every):
            runtime.failure_database.atomically(
                lambda target: insert_with_body(
                    target, insert_missing(target, failed_jobs), {**row}
                )
            )
        is_copied = True
    finally:
        with runtime.database.write() as source:
            if lease.release(source) and is_copied:
                source.execute(delete_by_id(failed_jobs).where(_c.id == number))
    return True
