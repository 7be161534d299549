"""A batch's row: its counts, and the job that follows it.

It counts only the jobs that have left the queue, so senders never write to it. It is over
once it is sealed and none of its jobs is in the queue, which is checked under its lock.

A job that commits a checkpoint inside a batch owns it. The batch then stays open between
that job's runs, since the cursor says that those jobs were sent.
"""

from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa

from shop.brokers.codec import decode
from shop.db.dialects import greater, insert_missing, now
from shop.db.tables import batches, job_records, jobs
from shop.jobs.outcomes import CANCELLED, DONE, RUNNING
from shop.records.store import DAY, send_with_a_record

OPEN = "open"
_MOST_ACTORS = 20
_b = batches.c
has_jobs = sa.exists().where(jobs.c.batch_id == _b.id)
# A failed job can be replayed for 30 days, and then corrects its batch's counts.
LONG_OVER = _b.state.in_((DONE, CANCELLED)) & (_b.ended_at < now() - 31 * DAY) & ~has_jobs


class Then(NamedTuple):
    queue: str | None = None
    body: bytes | None = None
    # Equal for equal calls, so that a job can tell its batches apart.
    key: str = ""


def create(connection: sa.Connection, batch_id: str, then: Then, name: str | None) -> None:
    row = {"id": batch_id, "state": OPEN, "then_queue": then.queue, "then_body": then.body}
    statement = insert_missing(connection, batches)
    connection.execute(statement.values(last_sent_at=now(), then_key=then.key, name=name, **row))


def give_to(connection: sa.Connection, batch_id: str, job_id: str) -> None:
    unowned = sa.update(batches).filter_by(id=batch_id, state=OPEN, job_id=None)
    connection.execute(unowned.values(job_id=job_id))


def owned_by(connection: sa.Connection, job_id: str, then: Then) -> dict[str, str]:
    """The states of that job's batches which have that `then`, the newest first."""
    query = sa.select(_b.id, _b.state).filter_by(job_id=job_id, then_key=then.key)
    return {id: state for id, state in connection.execute(query.order_by(_b.id.desc()))}


def left_open_by(connection: sa.Connection, job_ids: Collection[str]) -> dict[str, str]:
    """For each such batch, its job."""
    query = sa.select(_b.id, _b.job_id).where(_b.job_id.in_(job_ids), _b.state == OPEN)
    return {id: job_id for id, job_id in connection.execute(query)} if job_ids else {}


def state_of(connection: sa.Connection, batch_id: str) -> str | None:
    state: str | None = connection.scalar(sa.select(_b.state).where(_b.id == batch_id))
    return state


def seal(connection: sa.Connection, batch_id: str, *only_if: Any, **changes: Any) -> None:
    is_open = sa.update(batches).filter_by(id=batch_id, state=OPEN).where(*only_if)
    connection.execute(is_open.values(state=RUNNING, **changes))
    finish_if_over(connection, batch_id)


def is_unowned_or_held(token: int | None) -> Any:
    """A worker that has lost the owner must not close a batch that another is still filling."""
    record = job_records.c
    is_held = sa.exists().where(record.job_id == _b.job_id, record.token == token)
    return _b.job_id.is_(None) | is_held if token else _b.job_id.is_(None)


def mark_cancelled(connection: sa.Connection, batch_id: str, *only_if: Any) -> bool:
    unended = sa.update(batches).where(_b.id == batch_id, _b.state.in_((OPEN, RUNNING)), *only_if)
    ending = unended.values(state=CANCELLED, then_body=None, ended_at=now())
    return connection.execute(ending).rowcount == 1


def locked_by_others(connection: sa.Connection, batch_ids: Collection[str]) -> set[str]:
    """Locks the rest."""
    if not batch_ids:
        return set()
    query = sa.select(_b.id).where(_b.id.in_(batch_ids))
    ours = set(connection.scalars(query.with_for_update(skip_locked=True)))
    return set() if len(ours) == len(batch_ids) else set(connection.scalars(query)) - ours


def count(
    connection: sa.Connection, batch_id: str, by_state: Counter[str], sent_at: float = 0
) -> None:
    changes: dict[str, Any] = {name: _b[name] + number for name, number in by_state.items()}
    changes["last_sent_at"] = greater(_b.last_sent_at, sent_at)
    connection.execute(sa.update(batches).where(_b.id == batch_id).values(changes))


def finish_if_over(connection: sa.Connection, batch_id: str) -> None:
    sealed = (_b.id == batch_id) & (_b.state == RUNNING)
    if connection.scalar(sa.select(_b.id).where(sealed).with_for_update()) is None:
        return
    # A second statement, which sees whatever the last holder of that lock has committed.
    then = sa.select(_b.then_queue, _b.then_body).where(sealed, ~has_jobs)
    if (row := connection.execute(then).first()) is None:
        return
    # In a host's transaction on MySQL, only a locking read sees more than its first snapshot.
    if connection.scalar(
        sa.select(jobs.c.id).filter_by(batch_id=batch_id).limit(1).with_for_update()
    ):
        return
    ended = {"state": DONE, "then_body": None, "ended_at": now()}
    if body := row.then_body:
        # In its record, as a row with the batch's id would count as one of its jobs.
        queue = decode(body).queue_name
        ended["then_id"] = send_with_a_record(
            connection, row.then_queue, queue, body, batch_id=batch_id
        )
    connection.execute(sa.update(batches).where(sealed).values(ended))


def note_actors(connection: sa.Connection, batch_id: str, actors: set[str]) -> None:
    known = (connection.scalar(sa.select(_b.actors).where(_b.id == batch_id)) or "").split()
    if actors - set(known):
        text = " ".join(sorted({*known, *actors})[:_MOST_ACTORS])
        connection.execute(sa.update(batches).where(_b.id == batch_id).values(actors=text))
