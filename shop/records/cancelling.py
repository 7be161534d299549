"""Taking jobs out of the queue before they start.

A cancel and a claim each lock the row and look at its state, so only one of them wins.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from shop.batches import rows
from shop.brokers.codec import SMALL_BYTES
from shop.brokers.sql.table import WAITING
from shop.db import tables
from shop.db.dialects import Bytes, as_bytes, delete_by_id, on_index
from shop.db.tables import jobs
from shop.errors import Unreadable
from shop.host import registry, switches
from shop.host.runtime import Runtime
from shop.jobs.reading import read_job
from shop.jobs.runner import check_arguments
from shop.jobs.subjects import has_a_subject, mark_subject
from shop.limits.keys import UniqueKey
from shop.limits.unique_for import free_keys
from shop.records.departures import Departure, after_departures
from shop.records.store import CANCELLED, Entry, write_entries

log = logging.getLogger("shop.jobs")

CANCELLED_REASON = "It was cancelled."
REPLACED_REASON = "A later job has replaced it."
ABSORBED_REASON = "An equal job ran in its place."
BATCH_REASON = "Its batch was cancelled."
# For a worker, whose one transaction must not keep it from its other jobs for long.
MOST_IN_ONE_GO = 2000
_AT_ONCE = 500

_c = jobs.c
_COLUMNS = (
    _c.id,
    _c.job_id,
    _c.actor,
    _c.queue,
    _c.lane,
    _c.attempts,
    _c.has_record,
    _c.deaths,
    _c.order_key,
    _c.limit_key,
    _c.batch_id,
    _c.queued_at,
)
is_asked_to_stop = sa.exists().where(
    tables.switches.c.kind == switches.STOP, tables.switches.c.name == _c.job_id
)
_HEAD = sa.select(sa.func.substr(as_bytes(_c.body), 1, 1000, type_=Bytes))


def may_yet_stop(connection: sa.Connection, job_id: str) -> bool:
    """Whether it is still in the queue, and will end as cancelled if it gets the chance."""
    return bool(connection.scalar(sa.select(_c.id).where(_c.job_id == job_id, is_asked_to_stop)))


def cancel_equals(runtime: Runtime, connection: sa.Connection, key: UniqueKey, reason: str) -> int:
    digests = key.among_queued_jobs(runtime, connection)
    # Read first and locked by id: on MySQL, a lock through this index would stop other senders.
    equals = sa.select(_c.id).where(_c.unique_key.in_(digests), _c.state <= WAITING)
    return len(cancel_waiting(runtime, connection, list(connection.scalars(equals)), reason))


def cancel_waiting(
    runtime: Runtime, connection: sa.Connection, row_ids: Sequence[int], reason: str
) -> list[int]:
    """Gives those that were still waiting or delayed."""
    return _remove(runtime, connection, row_ids, reason, _c.state <= WAITING)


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


def give_up_batches_of(
    runtime: Runtime, connection: sa.Connection, job_ids: Sequence[str], most: int | None = None
) -> None:
    """For jobs that have been cancelled or deleted, and so will never close theirs."""
    for batch_id, job_id in sorted(rows.left_open_by(connection, job_ids).items()):
        why = f"the job {job_id}, which was filling it, is gone"
        give_up_batch(runtime, connection, batch_id, why, most=most)


def _cancel_or_stop_members(
    runtime: Runtime, connection: sa.Connection, batch_id: str, most: int | None
) -> None:
    members = sa.select(_c.id, _c.job_id, _c.state).where(_c.batch_id == batch_id)
    # The waiting ones first, so that a job which is claimed in between is seen at least once.
    waiting = connection.execute(members.where(_c.state <= WAITING).limit(most)).all()
    running = connection.execute(members.where(_c.state > WAITING)).all()
    cancel_or_stop(runtime, connection, [*waiting, *running], BATCH_REASON)


def cancel_or_stop(
    runtime: Runtime, connection: sa.Connection, rows: Sequence[Any], reason: str
) -> set[str]:
    """Gives the ids of the jobs that were running, and so were only asked to stop."""
    # A running job's row is not locked, since its worker must go on renewing its lease.
    waiting = [row.id for row in rows if row.state <= WAITING]
    gone = set(cancel_waiting(runtime, connection, waiting, reason))
    running = {row.job_id for row in rows if row.id not in gone}
    for job_id in sorted(running):
        switches.set_switch(connection, switches.STOP, job_id, True)
    return running


def cancel_locked(
    runtime: Runtime, connection: sa.Connection, row_ids: Sequence[int], reason: str
) -> None:
    """For rows that this transaction has locked, and knows not to be running."""
    _remove(runtime, connection, row_ids, reason)


def _remove(
    runtime: Runtime, connection: sa.Connection, row_ids: Sequence[int], reason: str, *still: Any
) -> list[int]:
    removed: list[int] = []
    for start in range(0, len(row_ids), _AT_ONCE):
        wanted = sa.select(*_COLUMNS).where(_c.id.in_(row_ids[start : start + _AT_ONCE]), *still)
        locked = on_index(wanted.order_by(_c.id).with_for_update(), jobs, "PRIMARY")
        rows = connection.execute(locked).all()
        entries = (_entry(runtime, connection, row, reason) for row in rows)
        write_entries(connection, list(filter(None, entries)))
        for row in rows:
            if has_a_subject(row.actor):
                head = connection.scalar(_HEAD.where(_c.id == row.id))
                mark_subject(connection, row.actor, head or b"", CANCELLED, reason)
        connection.execute(delete_by_id(jobs).where(_c.id.in_([row.id for row in rows])))
        free_keys(connection, [row.job_id for row in rows])
        after_departures(
            connection,
            [
                Departure(
                    row.job_id, CANCELLED, row.order_key, row.limit_key, row.batch_id, row.queued_at
                )
                for row in rows
            ],
        )
        give_up_batches_of(runtime, connection, [row.job_id for row in rows])
        removed += [row.id for row in rows]
    return removed


def _entry(runtime: Runtime, connection: sa.Connection, row: Any, reason: str) -> Entry | None:
    # The earlier code knows a renamed actor only by its lane.
    known = registry.actors.named(row.actor) or registry.actors.named(row.lane)
    keep = known.value.keep_in(runtime.config) if known else runtime.config.keep_seconds
    exists = bool(row.has_record or row.deaths)
    if not (row.job_id and (keep or exists)):
        return None
    queue, description = describe_row(runtime, connection, row) if keep else (row.queue, None)
    values = {"attempts": row.attempts, "reason": reason, "description": description}
    if row.batch_id:
        values["batch_id"] = row.batch_id
    return Entry(row.job_id, queue, row.actor, values, CANCELLED, keep)


def describe_row(runtime: Runtime, connection: sa.Connection, row: Any) -> tuple[str, str]:
    """Its queue's name and its description, as far as its body can be read."""
    small = (_c.id == row.id) & (sa.func.length(_c.body) <= SMALL_BYTES)
    body = connection.scalar(sa.select(as_bytes(_c.body)).where(small))
    queues = {each.row_name: each for each in runtime.checked_queues.values()}
    if (queue := queues.get(row.queue)) is None:
        return row.queue, row.actor
    with suppress(Unreadable):
        job = read_job(runtime, queue, body or b"")
        check_arguments(runtime, job)
        return queue.name, job.description
    return queue.name, row.actor
