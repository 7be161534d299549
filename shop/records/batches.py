"""A batch's row: its counts, and the job that follows it.

It counts only the jobs that have left the queue, so senders never write to it. It is over
once it is sealed and none of its jobs is in the queue, which is checked under its lock.
"""

from collections import Counter
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from shop.brokers.codec import decode
from shop.brokers.sql import inserting
from shop.db.dialects import greater, now
from shop.db.tables import batches, job_records, jobs
from shop.records.store import CANCELLED, DAY, DONE, RUNNING

OPEN = "open"
_b = batches.c
has_jobs = sa.exists().where(jobs.c.batch_id == _b.id)


def create(connection: sa.Connection, batch_id: str, then: tuple[str, bytes] | None) -> None:
    queue, body = then or (None, None)
    row = {"id": batch_id, "state": OPEN, "then_queue": queue, "then_body": body}
    connection.execute(sa.insert(batches).values(last_sent_at=now(), **row))


def state_of(connection: sa.Connection, batch_id: str) -> str | None:
    state: str | None = connection.scalar(sa.select(_b.state).where(_b.id == batch_id))
    return state


def seal(connection: sa.Connection, batch_id: str) -> None:
    connection.execute(sa.update(batches).filter_by(id=batch_id, state=OPEN).values(state=RUNNING))


def mark_cancelled(connection: sa.Connection, batch_id: str) -> bool:
    unended = sa.update(batches).where(_b.id == batch_id, _b.state.in_((OPEN, RUNNING)))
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
    connection.execute(
        sa.update(batches).where(sealed).values(state=DONE, then_body=None, ended_at=now())
    )
    if row.then_body:
        job = decode(row.then_body)
        inserting.insert_once(connection, row.then_queue, None, body=row.then_body, has_record=1)
        # In its record, as a row with the batch's id would count as one of its jobs.
        names = {"job_id": job.message_id, "queue": job.queue_name, "actor": job.actor_name}
        connection.execute(
            sa.insert(job_records).values(batch_id=batch_id, expires_at=now() + DAY, **names)
        )
