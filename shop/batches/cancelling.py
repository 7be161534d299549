"""Cancelling a batch with its jobs."""

import logging
from typing import Any

import sqlalchemy as sa

from shop.batches import rows
from shop.brokers.sql.table import READY
from shop.db.tables import jobs
from shop.host.runtime import Runtime
from shop.jobs.outcomes import CANCELLED
from shop.records.cancelling import cancel_or_stop

log = logging.getLogger("shop.jobs")

BATCH_REASON = "Its batch was cancelled."
# For a worker, whose one transaction must not keep it from its other jobs for long.
MOST_IN_ONE_GO = 2000
_c = jobs.c


def cancel_members(runtime: Runtime, connection: sa.Connection, batch_id: str) -> bool:
    """Cancel the batch and its waiting jobs, and ask the others to stop. False if it had ended."""
    is_cancelled_now = rows.mark_cancelled(connection, batch_id)
    if is_cancelled_now or rows.state_of(connection, batch_id) == CANCELLED:
        _cancel_or_stop_members(runtime, connection, batch_id, None)
    return is_cancelled_now


def give_up_batch(
    runtime: Runtime,
    connection: sa.Connection,
    batch_id: str,
    why: str,
    *only_if: Any,
    most: int | None = None,
) -> None:
    """Cancel a batch though nobody asked. Beyond `most` waiting jobs, the sweep goes on with it."""
    if rows.mark_cancelled(connection, batch_id, *only_if):
        log.warning("Batch %s is cancelled with its waiting jobs, as %s.", batch_id, why)
        _cancel_or_stop_members(runtime, connection, batch_id, most)


def _cancel_or_stop_members(
    runtime: Runtime, connection: sa.Connection, batch_id: str, most: int | None
) -> None:
    members = sa.select(_c.id, _c.job_id, _c.state).where(_c.batch_id == batch_id)
    # The waiting ones first, so that a job which is claimed in between is seen at least once.
    waiting = connection.execute(members.where(_c.state <= READY).limit(most)).all()
    running = connection.execute(members.where(_c.state > READY)).all()
    cancel_or_stop(runtime, connection, [*waiting, *running], BATCH_REASON)
