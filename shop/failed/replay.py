"""Replaying failed jobs. Two people who replay one job queue it once."""

import enum
import hashlib
import logging
from collections import Counter
from contextlib import nullcontext
from functools import partial
from typing import Any

import sqlalchemy as sa

from shop.batches import rows
from shop.brokers import codec
from shop.brokers.claims import REPLAY_PREFIX, Claim
from shop.brokers.sql import inserting
from shop.db.dialects import as_bytes, delete_by_id, now
from shop.db.leases import heartbeat, new_token
from shop.db.tables import failed_jobs
from shop.errors import Unreadable, summary_of
from shop.failed.listing import Selection, chunks_of, was_handled
from shop.failed.store import lease_on, row_of
from shop.host.runtime import Runtime
from shop.jobs.outcomes import FAILED, WAITING, Failure
from shop.jobs.reading import AllowedJob, read_again
from shop.jobs.subjects import mark_subject
from shop.limits.keys import lane_columns
from shop.middleware.dead_letters import failure_of
from shop.records import checkpoints
from shop.records.stored_tracker import StoredTracker, WorkerState
from shop.sending.at_once import run_and_end

log = logging.getLogger("shop.failed")

_c = failed_jobs.c
_JOB = (_c.queue, as_bytes(_c.body).label("body"))
not_running = _c.replaying_until.is_(None) | (_c.replaying_until < now())


class Replay(enum.Enum):
    QUEUED = enum.auto()
    # Without a queue, the job runs at once.
    DONE = enum.auto()
    FAILED_AGAIN = enum.auto()
    UNREADABLE = enum.auto()
    # Left out, as its `on_failure` job may have undone it: a refunded order must not ship.
    HANDLED = enum.auto()
    # Left out, as it could only be cancelled.
    EXPIRED = enum.auto()
    # Someone else was first.
    GONE = enum.auto()


def replay_jobs(
    runtime: Runtime,
    selection: Selection,
    mark: str = "",
    include_handled: bool = False,
    replay_id: str | None = None,
) -> Counter[Replay]:
    """`mark` goes into each job's origin. By `replay_id` they can be found afterwards."""
    outcomes: Counter[Replay] = Counter()
    for ids in chunks_of(runtime, selection):
        queue = partial(_queue_again, runtime, ids, mark, include_handled, replay_id)
        queued, to_run = runtime.database.atomically(queue)
        outcomes += queued + Counter(_run_again(runtime, number, replay_id) for number in to_run)
    if selection.ids is not None:
        outcomes[Replay.GONE] += len(set(selection.ids)) - outcomes.total()
    return +outcomes


def _locked_row(connection: sa.Connection, number: int) -> Any:
    query = sa.select(
        *_JOB,
        _c.origin,
        _c.failed_at,
        _c.batch_id,
        _c.actor,
        _c.description,
        _c.reason,
        _c.handled,
        _c.priority,
        _c.expires_at,
        (_c.expires_at <= now()).label("has_expired"),
    ).where(_c.id == number, not_running)
    return connection.execute(query.with_for_update()).first()


def _queue_again(
    runtime: Runtime,
    ids: list[int],
    mark: str,
    include_handled: bool,
    replay_id: str | None,
    target: sa.Connection,
) -> tuple[Counter[Replay], list[int]]:
    """Move the jobs to the SQL table, whatever the broker, so that no outage can lose one."""
    outcomes: Counter[Replay] = Counter()
    moved, to_run = [], []
    queues = runtime.all_queues()
    is_apart = runtime.failure_database is not runtime.database
    with runtime.failure_database.write(5) if is_apart else nullcontext(target) as source:
        for number in ids:
            if (row := _locked_row(source, number)) is None:
                outcomes[Replay.GONE] += 1
                continue
            if row.has_expired:
                outcomes[Replay.EXPIRED] += 1
                continue
            if not include_handled and was_handled(runtime, row):
                outcomes[Replay.HANDLED] += 1
                continue
            try:
                job = read_again(runtime, row.queue, row.body)
            except Unreadable:
                outcomes[Replay.UNREADABLE] += 1
                continue
            queue, body = row.queue, row.body
            if queue not in queues:
                # Its actor has moved, and no worker reads the old queue.
                queue = job.declared.queue_name
                body = codec.encode(job.envelope._replace(queue_name=queue))
            if not runtime.is_queued(queue):
                to_run.append(number)
                continue
            digest = hashlib.sha256(repr((number, row.origin, row.failed_at)).encode()).hexdigest()
            is_new = inserting.insert_once(
                target,
                runtime.queues.named(queue).row_name,
                REPLAY_PREFIX + mark + digest[:32],
                body=body,
                batch_id=row.batch_id,
                description=row.description if job.declared.describe else None,
                has_record=1,
                priority=row.priority,
                expires_at=row.expires_at,
                **_lane_if_known(runtime, job),
            )
            if is_new:
                mark_subject(target, job.actor, body, WAITING, "")
                checkpoints.note_replayed(target, _names_of(job), replay_id)
            if is_new and row.batch_id:
                rows.count(target, row.batch_id, Counter({FAILED: -1}))
            moved.append(number)
        if is_apart:
            target.commit()
        source.execute(delete_by_id(failed_jobs).where(_c.id.in_(moved)))
    outcomes[Replay.QUEUED] = len(moved)
    return outcomes, to_run


def _names_of(job: AllowedJob) -> dict[str, str]:
    return {"job_id": job.id, "queue": job.queue, "actor": job.actor}


def _lane_if_known(runtime: Runtime, job: AllowedJob) -> dict[str, Any]:
    """Arguments that could not be loaded now give no key. The worker then finds the lane."""
    has_no_lane = job.call is None or job.declared.flow_in(runtime) is None
    return {} if has_no_lane else lane_columns(runtime, job)


def _run_again(runtime: Runtime, number: int, replay_id: str | None) -> Replay:
    """The row stays until the job has succeeded. A lease keeps a second replay off it."""
    database, terms = runtime.failure_database, runtime.lease_terms
    lease = lease_on(database, number, terms)
    if not lease.acquire():
        return Replay.GONE
    changes: dict[str, Any] = {}
    has_succeeded = False
    try:
        with database.read() as connection:
            queue, body = connection.execute(sa.select(*_JOB).where(_c.id == number)).one()
        job = read_again(runtime, queue, body)
        with runtime.queues.database.write() as connection:
            checkpoints.note_replayed(connection, _names_of(job), replay_id)
        with heartbeat(lease.renew, terms.renew_every):
            if failure := _run_from_its_cursor(runtime, job, body):
                changes = {**row_of(failure), "attempts": _c.attempts + 1, "replay_id": replay_id}
                if job.declared.on_failure:
                    changes["handled"] = 1
        has_succeeded = failure is None
    finally:
        with database.write() as connection:
            if lease.release(connection, **changes) and has_succeeded:
                connection.execute(delete_by_id(failed_jobs).where(_c.id == number))
    return Replay.DONE if has_succeeded else Replay.FAILED_AGAIN


def _run_from_its_cursor(runtime: Runtime, job: AllowedJob, body: bytes) -> Failure | None:
    claim = Claim(body, new_token(), origin=REPLAY_PREFIX, queued_at=runtime.database.clock())
    tracker = StoredTracker(runtime, job, claim, WorkerState(runtime.switch_cache))
    tracker.resume()
    try:
        run_and_end(runtime, job, claim, tracker)
    except Exception as error:
        log.warning("Job %s failed again: %s", job, summary_of(error))
        return failure_of(job, error)
    return None
