"""`shop.batch()`: jobs that belong together, and one that follows when all have ended."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import sqlalchemy as sa
from dramatiq import Message

from shop.batches import rows
from shop.batches.cancelling import cancel_members, give_up_batch
from shop.batches.open_batch import OpenBatch
from shop.brokers.claims import Outgoing
from shop.brokers.codec import SMALL_BYTES, decode, new_id
from shop.db import tables
from shop.db.after_commit import after_commit, after_transaction
from shop.db.dialects import storable
from shop.errors import InvalidJob
from shop.host import registry
from shop.host.after_writes import after_what_is_owed
from shop.host.run import open_batch
from shop.host.runtime import Runtime, current_runtime
from shop.host.transactions import owner_for
from shop.jobs.outcomes import CANCELLED, DONE, FAILED, RUNNING
from shop.limits.keys import key_of_call
from shop.records.cancelling import cancel_with_what_is_owed
from shop.records.finding import plain_id, reading_jobs
from shop.records.stored_tracker import StoredTracker, tracker_in
from shop.sending.at_once import run_at_once
from shop.sending.sender import Sender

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
    name: str | None = None


class NewBatch:
    def __init__(self, opened: OpenBatch) -> None:
        self._opened = opened

    @property
    def id(self) -> str:
        return self._opened.id


def _are_stored(runtime: Runtime) -> bool:
    return any(runtime.queues.stores(name) for name in runtime.checked_queues)


@contextmanager
def batch(
    then: Message[Any] | None = None, using: Any = None, name: str | None = None
) -> Iterator[NewBatch]:
    """The jobs that are sent in the block belong to it. `then` is `actor.message(...)`."""
    if open_batch.get():
        raise InvalidJob("Batches do not nest. Let a job of this one open the next.")
    runtime = current_runtime()
    opened = OpenBatch(new_id(), runtime, owner_for(runtime, using), _are_stored(runtime))
    opened.name = storable(str(name), tables.NAME_LENGTH) if name else None
    follower = None if then is None else _prepared(then, opened)
    tracker = tracker_in(runtime) if opened.is_stored else None
    if follower:
        opened.then = _stored_then(runtime, follower)
    if not (tracker and _join_again(opened, tracker)):
        _create(opened)
    before = open_batch.set(opened)
    if tracker:
        tracker.open_batch = opened
    try:
        yield NewBatch(opened)
    except BaseException:
        # If this fails too, the batch is rolled back with its transaction, or expires.
        with suppress(Exception):
            _abandon(opened)
        raise
    finally:
        open_batch.reset(before)
        if tracker:
            tracker.open_batch = None
    if opened.is_stored:
        _seal(opened, tracker)
    elif owner := opened.owner or opened.unfinished_sender():
        after_commit(owner, partial(_finish_at_once, opened, follower))
    else:
        _finish_at_once(opened, follower)


def _join_again(opened: OpenBatch, tracker: StoredTracker) -> bool:
    """Go on with the batch that this job's checkpoint has kept, if there is one."""
    if not tracker.has_a_cursor:
        return False
    look = partial(rows.owned_by, job_id=tracker.job_id, then=opened.then)
    states = opened.runtime.queues.change(opened.owner, look)
    ours = [each for each in states if each not in tracker.closed_batches]
    if not ours:
        return False
    opened.id, opened.is_owned = min(ours, key=lambda each: states[each] != rows.OPEN), True
    opened.is_a_repeat = states[opened.id] in (RUNNING, DONE)
    if opened.is_a_repeat:
        tracker.closed_batches |= {opened.id}
    return True


def _seal(opened: OpenBatch, tracker: StoredTracker | None) -> None:
    changes = {"then_body": None} if opened.is_a_repeat and not opened.has_got_further else {}

    def seal(owner: StoredTracker | None, connection: sa.Connection) -> None:
        # The record keeps a worker's token until another worker resumes the job.
        token = owner.token if owner and owner.holds_the_job(connection) else None
        rows.note_actors(connection, opened.id, opened.actors)
        rows.seal(connection, opened.id, rows.is_unowned_or_held(token), **changes)

    if tracker is None:
        return _close(opened, partial(seal, None))
    tracker.closed_batches |= {opened.id}
    if opened.is_uncommitted or not (sender := opened.unfinished_sender()):
        return _close(opened, partial(seal, tracker))
    # After a rollback the job will send those jobs again, so a batch that it owns stays open.
    after_commit(sender, partial(_in_turn, opened.runtime, partial(seal, tracker)))
    _close(opened, partial(seal, None))


def _close(opened: OpenBatch, work: Callable[[sa.Connection], object]) -> None:
    """With the batch itself, if that is not committed yet. Otherwise no rollback may undo it."""
    if opened.is_uncommitted:
        opened.runtime.queues.change(opened.owner, work)
    elif sender := opened.unfinished_sender():
        after_transaction(sender, partial(_in_turn, opened.runtime, work))
    else:
        _in_turn(opened.runtime, work)


def _in_turn(runtime: Runtime, work: Callable[[sa.Connection], object]) -> None:
    """After the sends that wait for a Session of the host."""
    write = partial(runtime.queues.change, work=work)
    if not after_what_is_owed(runtime.queues.database, write):
        write(None)


def _prepared(then: object, opened: OpenBatch) -> Outgoing:
    if not isinstance(then, Message) or then.actor_name not in registry.actors or then.options:
        raise InvalidJob("then is a message of one of the shop's actors: then=notify.message(...).")
    job = Sender(registry.actors[then.actor_name].value, opened.owner).prepare(
        then.args, then.kwargs
    )
    if len(job.body) > SMALL_BYTES:
        raise InvalidJob("then may take 1 MB at most. Store the data, and pass its id.")
    return job


def _stored_then(runtime: Runtime, follower: Outgoing) -> rows.Then:
    actor, sent = registry.actors[follower.actor].value, decode(follower.body)
    key = key_of_call(actor, (sent.args, sent.kwargs))
    return rows.Then(runtime.queues.named(actor.queue_name).row_name, follower.body, key)


def _create(opened: OpenBatch) -> None:
    if not opened.is_stored:
        return _unstored.append(opened)
    create = partial(rows.create, batch_id=opened.id, then=opened.then, name=opened.name)
    opened.runtime.queues.change(opened.owner, create)
    opened.note_made()


def _abandon(opened: OpenBatch) -> None:
    def cancel(connection: sa.Connection) -> None:
        is_unowned = rows.is_unowned_or_held(None)
        give_up_batch(opened.runtime, connection, opened.id, "its block raised", is_unowned)

    opened.state = CANCELLED
    if opened.is_stored:
        _close(opened, cancel)


def _finish_at_once(opened: OpenBatch, follower: Outgoing | None) -> None:
    if opened.state == CANCELLED:
        return
    opened.state = DONE
    if follower:
        run_at_once(opened.runtime, registry.actors[follower.actor].value, follower, opened.id)


def _unstored_batch(batch_id: str | None) -> OpenBatch | None:
    return next((each for each in list(_unstored) if each.id == batch_id), None)


def find_batch(id: str) -> Batch | None:
    runtime, batch_id = current_runtime(), plain_id(id)
    if opened := _unstored_batch(batch_id):
        counts = opened.counts
        return Batch(
            opened.id,
            opened.state,
            counts.total(),
            counts[DONE],
            counts[FAILED],
            counts[CANCELLED],
            opened.name,
        )
    if not (batch_id and _are_stored(runtime)):
        return None
    c = tables.batches.c
    queued = sa.select(sa.func.count()).where(tables.jobs.c.batch_id == c.id).scalar_subquery()
    ended = (c.done, c.failed, c.cancelled)
    query = sa.select(c.id, c.state, sum(ended, queued), *ended, c.name).where(c.id == batch_id)
    with reading_jobs(runtime) as connection:
        row = connection.execute(query).first()
    return None if row is None else Batch(*row)


def cancel_batch(id: str) -> bool:
    """Cancel its waiting jobs and its `then`. False if it has ended, or does not exist."""
    runtime, batch_id = current_runtime(), plain_id(id)
    if (opened := _unstored_batch(batch_id)) and opened.state == rows.OPEN:
        opened.state = CANCELLED
        return True
    if not (batch_id and _are_stored(runtime)):
        return False
    cancel = partial(cancel_members, runtime, batch_id=batch_id)
    return cancel_with_what_is_owed(runtime, owner_for(runtime, None), cancel)
