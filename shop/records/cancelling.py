"""Cancelling queued jobs, and making delayed ones due.

A cancel and a claim each lock the row and look at its state, so only one of them wins.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from shop.brokers.claims import Claim
from shop.brokers.sql.history import KEPT_BY_DEFAULT
from shop.brokers.sql.table import READY
from shop.db import tables
from shop.db.dialects import Bytes, as_bytes, now, on_index, update_by_id
from shop.db.joining import Owner
from shop.db.tables import jobs
from shop.errors import SchemaError
from shop.host import registry, switches
from shop.host.after_writes import Keys, after_what_is_owed, refuse_to_overtake
from shop.host.runtime import Runtime, current_runtime
from shop.host.transactions import owner_for
from shop.jobs.ending import Ending, end_jobs
from shop.jobs.outcomes import CANCELLED, DELAYED, Entry, Outcome
from shop.jobs.subjects import has_a_subject
from shop.records.finding import IN_STATE, describe_row, plain_id

T = TypeVar("T")

CANCELLED_REASON = "It was cancelled."
_AT_ONCE = 500

_c = jobs.c
_is_delayed = IN_STATE[DELAYED]
_MAKE_DUE = update_by_id(jobs).where(_is_delayed).values(available_at=now())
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
    _c.priority,
    _c.description,
)
is_asked_to_stop = sa.exists().where(
    tables.switches.c.kind == switches.STOP, tables.switches.c.name == _c.job_id
)
STALE_STOP_REQUESTS = sa.and_(
    tables.switches.c.kind == switches.STOP,
    tables.switches.c.since < now() - 60,
    ~sa.exists().where(_c.job_id == tables.switches.c.name),
)
_HEAD = sa.select(sa.func.substr(as_bytes(_c.body), 1, 1000, type_=Bytes))


def may_yet_stop(connection: sa.Connection, job_id: str) -> bool:
    """Whether it is still in the queue, and will end as cancelled if it gets the chance."""
    return bool(connection.scalar(sa.select(_c.id).where(_c.job_id == job_id, is_asked_to_stop)))


def cancel_waiting(
    runtime: Runtime, connection: sa.Connection, row_ids: Sequence[int], reason: str
) -> list[int]:
    """Gives those that were still waiting or delayed."""
    return _remove(runtime, connection, row_ids, reason, _c.state <= READY)


def cancel_or_stop(
    runtime: Runtime, connection: sa.Connection, rows: Sequence[Any], reason: str
) -> set[str]:
    """Gives the ids of the jobs that were running, and so were only asked to stop."""
    # A running job's row is not locked, since its worker must go on renewing its lease.
    waiting = [row.id for row in rows if row.state <= READY]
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
    # What becomes of a job's record depends on its actor.
    runtime.modules.load()
    removed: list[int] = []
    for start in range(0, len(row_ids), _AT_ONCE):
        wanted = sa.select(*_COLUMNS).where(_c.id.in_(row_ids[start : start + _AT_ONCE]), *still)
        locked = on_index(wanted.order_by(_c.id).with_for_update(), jobs, "PRIMARY")
        rows = connection.execute(locked).all()
        end_jobs(runtime, [_ending(runtime, connection, row, reason) for row in rows], connection)
        removed += [row.id for row in rows]
    return removed


def _ending(runtime: Runtime, connection: sa.Connection, row: Any, reason: str) -> Ending:
    head = connection.scalar(_HEAD.where(_c.id == row.id)) if has_a_subject(row.actor) else b""
    claim = Claim(head or b"", 0, row.id, queued_at=row.queued_at, known_id=row.job_id)
    claim.order_key, claim.limit_key, claim.batch_id = row.order_key, row.limit_key, row.batch_id
    entry = _entry(runtime, connection, row, reason)
    return Ending(claim, Outcome(CANCELLED, entry, reason=reason))


def _entry(runtime: Runtime, connection: sa.Connection, row: Any, reason: str) -> Entry | None:
    # The earlier code knows a renamed actor only by its lane.
    known = registry.actors.named(row.actor) or registry.actors.named(row.lane)
    keep = known.value.keep_in(runtime.config) if known else runtime.config.keep_seconds
    keep = KEPT_BY_DEFAULT if keep is None else keep
    exists = bool(row.has_record or row.deaths)
    if not (keep or exists):
        return None
    queue, description = describe_row(runtime, connection, row) if keep else (row.queue, None)
    values = {"attempts": row.attempts, "reason": reason, "description": description}
    values |= {"sent_at": row.queued_at, "priority": row.priority}
    if row.batch_id:
        values["batch_id"] = row.batch_id
    return Entry(row.job_id, queue, row.actor, values, CANCELLED, keep, exists=exists)


class Cancellation(NamedTuple):
    cancelled: int = 0
    asked_to_stop: int = 0


def cancel_job(id: str, using: Any = None) -> bool:
    """True only if the job will never start. A running one is asked to stop."""
    runtime, job_id = current_runtime(), plain_id(id)
    owner = owner_for(runtime, using)
    try:
        runtime.queues.database.require_schema()
    except SchemaError:
        if runtime.is_queued():
            raise
        return False
    if job_id is None:
        return False
    return runtime.queues.change(owner, partial(cancel_by_ids, runtime, [job_id])).cancelled > 0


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


def cancel_with_what_is_owed(
    runtime: Runtime,
    owner: Owner | None,
    cancel: Callable[[sa.Connection], T],
    digests: Sequence[str] = (),
) -> T:
    """Now, and again after the sends that wait for the host's Session."""
    keys, write = Keys({*digests}, order_matters=True), partial(runtime.queues.change, work=cancel)
    if owner:
        refuse_to_overtake(owner, keys)
    else:
        after_what_is_owed(runtime.queues.database, write, keys)
    return write(owner)


def _delayed_among(connection: sa.Connection, job_ids: Sequence[str]) -> Sequence[Any]:
    query = sa.select(_c.id, _c.lane, _c.actor, _c.limit_key)
    return connection.execute(query.where(_c.job_id.in_(job_ids), _is_delayed)).all()


def make_due(job_ids: Sequence[str], connection: sa.Connection) -> int:
    row_ids = [row.id for row in _delayed_among(connection, job_ids)]
    return connection.execute(_MAKE_DUE.where(_c.id.in_(row_ids))).rowcount


def end_delays_and_holds(job_ids: Sequence[str], connection: sa.Connection) -> int:
    """A person's request. A hold on such a job falls due too, so that one job tries it."""
    rows = _delayed_among(connection, job_ids)
    count = connection.execute(_MAKE_DUE.where(_c.id.in_([row.id for row in rows]))).rowcount
    for lane in sorted({row.lane or row.actor for row in rows} - {None}):
        switches.end_the_wait_of(connection, switches.HOLD, lane)
    for key in sorted({row.limit_key for row in rows} - {None}):
        if until := switches.time_of(connection, switches.KEY_HOLD, key):
            switches.end_the_wait_of(connection, switches.KEY_HOLD, key)
            # The hold has put those off until its end.
            put_off = sa.select(_c.id).where(
                _c.limit_key == key,
                _c.state == READY,
                _c.available_at.between(until - 1, until + 1),
            )
            connection.execute(_MAKE_DUE.where(_c.id.in_(list(connection.scalars(put_off)))))
    return count
