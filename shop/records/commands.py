"""Cancelling a queued job, and making a delayed one due."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from shop.brokers.sql.table import WAITING
from shop.db.dialects import now, update_by_id
from shop.db.tables import jobs
from shop.errors import SchemaError
from shop.host import switches
from shop.host.runtime import Runtime, current_runtime
from shop.host.transactions import change_jobs, owner_for
from shop.records.cancelling import CANCELLED_REASON, cancel_or_stop
from shop.records.finding import plain_id

_c = jobs.c


class Cancellation(NamedTuple):
    cancelled: int = 0
    asked_to_stop: int = 0


def cancel_job(id: str, using: Any = None) -> bool:
    """True only if the job will never start. A running one is asked to stop."""
    runtime, job_id = current_runtime(), plain_id(id)
    owner = owner_for(runtime, using)
    try:
        runtime.job_database.require_schema()
    except SchemaError:
        if runtime.is_queued():
            raise
        return False
    if job_id is None:
        return False
    return change_jobs(runtime, owner, partial(cancel_by_ids, runtime, [job_id])).cancelled > 0


def cancel_by_ids(
    runtime: Runtime, job_ids: Sequence[str], connection: sa.Connection
) -> Cancellation:
    query = sa.select(_c.id, _c.job_id, _c.state).where(_c.job_id.in_(job_ids))
    rows = connection.execute(query).all()
    running = cancel_or_stop(runtime, connection, rows, CANCELLED_REASON)
    found = {row.job_id for row in rows}
    # A job from a broker has no row in its first second.
    if any(queue.server for queue in runtime.checked_queues.values()):
        for job_id in sorted(set(job_ids) - found):
            switches.set_switch(connection, switches.STOP, job_id, True)
    return Cancellation(len(found - running), len(running))


def make_due(job_ids: Sequence[str], connection: sa.Connection) -> int:
    delayed = (_c.state <= WAITING) & (_c.available_at > now())
    row_ids = list(connection.scalars(sa.select(_c.id).where(_c.job_id.in_(job_ids), delayed)))
    change = update_by_id(jobs).where(_c.id.in_(row_ids), delayed).values(available_at=now())
    return connection.execute(change).rowcount
