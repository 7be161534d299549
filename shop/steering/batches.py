"""`shop.batch()`: jobs that belong together, and one that follows when all have ended."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import sqlalchemy as sa
from dramatiq import Message

from shop.brokers.claims import Outgoing
from shop.brokers.codec import SMALL_BYTES, new_id
from shop.db import tables
from shop.db.after_commit import after_commit, after_transaction
from shop.db.dialects import count_some
from shop.errors import InvalidJob
from shop.jobs import registry
from shop.jobs.at_once import run_at_once
from shop.jobs.cancelling import cancel_members
from shop.jobs.job import open_batch
from shop.jobs.open_batch import OpenBatch
from shop.jobs.runtime import Runtime, current_runtime
from shop.jobs.sending import Sender, has_queue
from shop.jobs.transactions import change_jobs, owner_for
from shop.records import batches
from shop.records.store import CANCELLED, DONE, FAILED
from shop.steering.finding import plain_id, reading_jobs

# With no queue there may be no table either.
_unstored: deque[OpenBatch] = deque(maxlen=1000)


@dataclass(frozen=True)
class Batch:
    id: str
    # "open", "running", "done" or "cancelled".
    state: str
    total: int
    done: int
    failed: int
    cancelled: int


@dataclass(frozen=True)
class NewBatch:
    id: str


def _are_stored(runtime: Runtime) -> bool:
    return any(has_queue(runtime, name) for name in runtime.checked_queues)


@contextmanager
def batch(then: Message[Any] | None = None, using: Any = None) -> Iterator[NewBatch]:
    """The jobs that are sent in the block belong to it. `then` is `actor.message(...)`."""
    if open_batch.get():
        raise InvalidJob("Batches do not nest. Let a job of this one open the next.")
    runtime = current_runtime()
    opened = OpenBatch(new_id(), runtime, owner_for(runtime, using), _are_stored(runtime))
    follower = None if then is None else _prepared(then, opened)
    _create(opened, follower)
    before = open_batch.set(opened)
    try:
        yield NewBatch(opened.id)
    except BaseException:
        # If this fails too, the batch is rolled back with its transaction, or expires.
        with suppress(Exception):
            _abandon(opened)
        raise
    finally:
        open_batch.reset(before)
    if opened.is_stored:
        _close(opened, partial(_seal, opened.id))
    elif owner := opened.owner or opened.unfinished_sender():
        after_commit(owner, partial(_finish_at_once, opened, follower))
    else:
        _finish_at_once(opened, follower)


def _close(opened: OpenBatch, work: Callable[[sa.Connection], object]) -> None:
    """With the batch itself, if that is not committed yet. Otherwise no rollback may undo it."""
    if opened.is_uncommitted:
        change_jobs(opened.runtime, opened.owner, work)
    elif sender := opened.unfinished_sender():
        after_transaction(sender, partial(change_jobs, opened.runtime, None, work))
    else:
        change_jobs(opened.runtime, None, work)


def _prepared(then: object, opened: OpenBatch) -> Outgoing:
    if not isinstance(then, Message) or then.actor_name not in registry.actors or then.options:
        raise InvalidJob("then is a message of one of the shop's actors: then=notify.message(...).")
    job = Sender(registry.actors[then.actor_name].value, opened.owner).prepare(
        then.args, then.kwargs
    )
    if len(job.body) > SMALL_BYTES:
        raise InvalidJob("then may take 1 MB at most. Store the data, and pass its id.")
    return job


def _create(opened: OpenBatch, follower: Outgoing | None) -> None:
    if not opened.is_stored:
        return _unstored.append(opened)
    then = None
    if follower:
        queue = opened.runtime.queues.named(registry.actors[follower.actor].value.queue_name)
        then = (queue.row_name, follower.body)
    change_jobs(
        opened.runtime, opened.owner, lambda connection: batches.create(connection, opened.id, then)
    )
    opened.note_made()


def _abandon(opened: OpenBatch) -> None:
    opened.state = CANCELLED
    if opened.is_stored:
        _close(opened, partial(cancel_members, opened.runtime, batch_id=opened.id))


def _seal(batch_id: str, connection: sa.Connection) -> None:
    batches.seal(connection, batch_id)
    batches.finish_if_over(connection, batch_id)


def _finish_at_once(opened: OpenBatch, follower: Outgoing | None) -> None:
    if opened.state == CANCELLED:
        return
    opened.state = DONE
    if follower:
        run_at_once(opened.runtime, registry.actors[follower.actor].value, follower.body, opened.id)


def _unstored_batch(batch_id: str | None) -> OpenBatch | None:
    return next((each for each in list(_unstored) if each.id == batch_id), None)


def find_batch(id: str) -> Batch | None:
    runtime, batch_id = current_runtime(), plain_id(id)
    if opened := _unstored_batch(batch_id):
        counts = opened.counts
        return Batch(opened.id, opened.state, counts.total(), counts[DONE], counts[FAILED], 0)
    if not (batch_id and _are_stored(runtime)):
        return None
    c = tables.batches.c
    queued = sa.select(sa.func.count()).where(tables.jobs.c.batch_id == c.id).scalar_subquery()
    ended = (c.done, c.failed, c.cancelled)
    query = sa.select(c.id, c.state, sum(ended, queued), *ended).where(c.id == batch_id)
    with reading_jobs(runtime) as connection:
        row = connection.execute(query).first()
    return None if row is None else Batch(*row)


def recent_batches(
    runtime: Runtime, most: int, skip: int, cap: int, only: str | None = None
) -> list[Batch]:
    """Their queued jobs are counted up to `cap`."""
    c = tables.batches.c
    query = sa.select(c.id, c.state, c.done, c.failed, c.cancelled).order_by(c.id.desc())
    with reading_jobs(runtime) as connection:
        rows = connection.execute(
            (query.filter_by(id=only) if only else query).limit(most).offset(skip)
        ).all()
        queued = sa.select(tables.jobs.c.batch_id)
        return [
            Batch(
                id,
                state,
                sum(ended) + count_some(connection, queued.filter_by(batch_id=id), cap),
                *ended,
            )
            for id, state, *ended in rows
        ]


def cancel_batch(id: str) -> bool:
    """Cancel its waiting jobs and its `then`. False if it has ended, or does not exist."""
    runtime, batch_id = current_runtime(), plain_id(id)
    if (opened := _unstored_batch(batch_id)) and opened.state == batches.OPEN:
        opened.state = CANCELLED
        return True
    if not (batch_id and _are_stored(runtime)):
        return False
    cancel = partial(cancel_members, runtime, batch_id=batch_id)
    return change_jobs(runtime, owner_for(runtime, None), cancel)
