"""One job by its id: in the queue, among the failed jobs, or ended and kept."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import sqlalchemy as sa

from shop.brokers.claims import PRIORITY_NAMES
from shop.brokers.codec import SMALL_BYTES
from shop.brokers.sql import table
from shop.db.dialects import as_bytes, now
from shop.db.tables import failed_jobs, job_records, jobs
from shop.errors import SchemaError, Unreadable
from shop.host import registry
from shop.host.runtime import Runtime, current_runtime
from shop.host.transactions import reading
from shop.jobs import outcomes
from shop.jobs.outcomes import Attempt
from shop.jobs.reading import check_arguments, read_job
from shop.jobs.values import load_value
from shop.records.store import history_from
from shop.texts import with_wording

_c, _f, _r = jobs.c, failed_jobs.c, job_records.c

# A dead worker's jobs are waiting, even if no worker is left to say so.
_is_running = _c.state.in_(table.RUNNING) & (_c.lease_until > now())
_is_delayed = (_c.state <= table.READY) & (_c.available_at > now())
IN_STATE = {
    outcomes.RUNNING: _is_running,
    outcomes.DELAYED: _is_delayed,
    outcomes.WAITING: (_c.available_at <= now()) & ~_is_running,
}
_state = sa.case(
    (_is_running, outcomes.RUNNING), (_is_delayed, outcomes.DELAYED), else_=outcomes.WAITING
)
QUEUED = sa.select(
    *(_c.id, _c.job_id, _c.actor, _c.queue, _c.attempts, _c.available_at, _c.progress, _c.batch_id),
    *(_c.description, _c.priority, _c.started_at, _state.label("shown_state")),
    _c.queued_at.label("since"),
)
FAILED = sa.select(
    *(_f.job_id, _f.actor, _f.queue, _f.description, _f.attempts, _f.reason, _f.batch_id),
    _f.wordings,
    _f.priority,
    _f.failed_at.label("since"),
)
ENDED = sa.select(
    *(
        _r.job_id,
        _r.actor,
        _r.queue,
        _r.description,
        _r.state,
        _r.attempts,
        _r.progress,
        _r.reason,
        _r.batch_id,
    ),
    *(_r.wordings, _r.priority, _r.sent_at, _r.started_at),
    _r.ended_at.label("since"),
).where(_r.ended_at > 0, _r.expires_at > now())


@dataclass(frozen=True)
class JobRecord:
    id: str
    actor: str
    queue: str
    description: str
    # "waiting", "delayed", "running", "done", "failed" or "cancelled".
    state: str
    # Those that have begun, the running one included.
    attempts: int
    # Of a job that is waiting or delayed.
    due_at: datetime | None
    progress: tuple[float, float | None] | None
    result: Any
    # Of its last failure, of its cancel, or why its result could not be stored.
    reason: str | None
    batch_id: str | None
    # "high", "normal" or "low".
    priority: str = "normal"
    sent_at: datetime | None = None
    # Of its latest attempt.
    started_at: datetime | None = None
    ended_at: datetime | None = None


def plain_id(given: object) -> str | None:
    with suppress(ValueError):
        return str(UUID(str(given).strip()))
    return None


def find_job(id: str) -> JobRecord | None:
    """None means unknown: it may be in Redis or RabbitMQ, have ended long ago, or never exist."""
    runtime, job_id = current_runtime(), plain_id(id)
    if job_id is None:
        return None
    try:
        # Twice, for a job that a replay has just moved back to where we had looked already.
        return _look_for(runtime, job_id) or _look_for(runtime, job_id)
    except SchemaError:
        if runtime.is_queued():
            raise
        return None


@contextmanager
def reading_jobs(runtime: Runtime) -> Iterator[sa.Connection]:
    runtime.modules.load()
    is_the_shops = runtime.queues.database is runtime.database
    with reading(runtime) if is_the_shops else runtime.queues.database.read() as connection:
        yield connection


def _look_for(runtime: Runtime, job_id: str) -> JobRecord | None:
    with reading_jobs(runtime) as connection:
        if row := connection.execute(QUEUED.where(_c.job_id == job_id)).first():
            return queued_job(runtime, connection, row)
        ended = ENDED.add_columns(_r.result).where(_r.job_id == job_id)
        if record := connection.execute(ended).first():
            return ended_job(record, load_value(record.result))
        for database in runtime.failed_job_databases:
            with database.read() as other:
                if failure := other.execute(FAILED.where(_f.job_id == job_id)).first():
                    return failed_job(connection, failure)
    return None


def queued_job(runtime: Runtime, connection: sa.Connection, row: Any) -> JobRecord:
    queue, description = describe_row(runtime, connection, row)
    known, is_running = _last_known(connection, row.job_id), row.shown_state == outcomes.RUNNING
    progress = (row.progress, known.progress)[:: 1 if is_running else -1]
    return JobRecord(
        *(row.job_id, row.actor, queue, description, row.shown_state),
        attempts=row.attempts + is_running,
        due_at=None if is_running else _date(row.available_at),
        progress=_progress_from(progress[0] or progress[1]),
        result=None,
        reason=with_wording(known.reason, known.wordings),
        batch_id=row.batch_id or known.batch_id,
        priority=PRIORITY_NAMES[row.priority],
        sent_at=_date(known.sent_at or row.since),
        started_at=_date(row.started_at if is_running else known.started_at),
    )


def failed_job(connection: sa.Connection, row: Any) -> JobRecord:
    known = _last_known(connection, row.job_id)
    return _ended(row, known, outcomes.FAILED, row.batch_id or known.batch_id, None)


def ended_job(row: Any, result: Any = None) -> JobRecord:
    return _ended(row, row, row.state, row.batch_id, result)


def _ended(row: Any, record: Any, state: str, batch_id: str | None, result: Any) -> JobRecord:
    return JobRecord(
        *(row.job_id, row.actor, row.queue, with_wording(row.description, row.wordings), state),
        attempts=row.attempts,
        due_at=None,
        progress=_progress_from(record.progress),
        result=result,
        reason=with_wording(row.reason, row.wordings),
        batch_id=batch_id,
        priority=PRIORITY_NAMES[row.priority],
        sent_at=_date(record.sent_at),
        started_at=_date(record.started_at),
        ended_at=_date(row.since),
    )


def _last_known(connection: sa.Connection, job_id: str) -> Any:
    columns = (_r.reason, _r.wordings, _r.progress, _r.batch_id, _r.sent_at, _r.started_at)
    row = connection.execute(sa.select(*columns).where(_r.job_id == job_id)).first()
    return row or SimpleNamespace(**{each.name: None for each in columns})


def _date(moment: float | None) -> datetime | None:
    return None if moment is None else datetime.fromtimestamp(moment, UTC)


def _progress_from(text: str | None) -> Any:
    return tuple(json.loads(text)) if text else None


def still_known(runtime: Runtime, job_ids: Collection[str]) -> set[str]:
    """Those that are in the queue or among the failed jobs."""
    queue = (runtime.queues.database, _c)
    # The queue last too, for a job that a replay moves back there meanwhile.
    places = [queue, *((each, _f) for each in runtime.failed_job_databases), queue]
    missing = set(job_ids)
    for database, columns in places:
        if missing:
            with database.read() as connection:
                query = sa.select(columns.job_id).where(columns.job_id.in_(missing))
                missing -= set(connection.scalars(query))
    return set(job_ids) - missing


def history_of(runtime: Runtime, job_id: str) -> list[Attempt]:
    query = sa.select(_r.history, _r.started_at, _r.ended_at, _r.state).where(_r.job_id == job_id)
    with reading_jobs(runtime) as connection:
        row = connection.execute(query).first()
    if row and row.state == outcomes.DONE and row.started_at and not row.history:
        return [Attempt(*row[1:])]
    return history_from(row and row.history)


def body_of(runtime: Runtime, job_id: str) -> bytes | None:
    """None once it has ended, as a record holds no arguments."""
    places = [(runtime.queues.database, _c), *((each, _f) for each in runtime.failed_job_databases)]
    for database, columns in places:
        with database.read() as connection:
            query = sa.select(as_bytes(columns.body)).where(columns.job_id == job_id).limit(1)
            if (body := connection.scalar(query)) is not None:
                return body
    return None


def describe_row(runtime: Runtime, connection: sa.Connection, row: Any) -> tuple[str, str]:
    """Its queue's name and its description, as far as its body can be read."""
    queues = {each.row_name: each for each in runtime.checked_queues.values()}
    if (queue := queues.get(row.queue)) is None:
        return row.queue, row.description or row.actor
    known = registry.actors.named(row.actor or "")
    if known and (
        not known.value.describe or ("describe" in known.value.options and row.description)
    ):
        return queue.name, row.description or known.value.actor_name
    small = (_c.id == row.id) & (sa.func.length(_c.body) <= SMALL_BYTES)
    body = connection.scalar(sa.select(as_bytes(_c.body)).where(small))
    with suppress(Unreadable):
        job = read_job(runtime, queue, body or b"")
        check_arguments(runtime, job)
        return queue.name, job.description
    return queue.name, row.description or row.actor
