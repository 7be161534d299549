"""What `send` does: check the job, then queue it, tie it to a transaction, or run it at once."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from dramatiq import Message
from sqlalchemy import Connection
from sqlalchemy.orm import Session

from shop.brokers import codec
from shop.brokers.claims import Outgoing
from shop.brokers.sql import inserting
from shop.db.after_commit import after_commit
from shop.db.deadlines import SEND_TIMEOUT, waiting_at_most
from shop.db.joining import Owner
from shop.errors import InvalidJob
from shop.host.after_writes import Debt, Keys, debts_to_wait_behind, refuse_to_overtake
from shop.host.run import open_batch
from shop.host.runtime import current_runtime
from shop.host.transactions import owner_for
from shop.jobs.declaration import DeclaredActor
from shop.jobs.options import expiry_of, priority_of
from shop.limits.keys import UniqueKey, lane_and_keys
from shop.limits.merging import REPLACED_REASON, cancel_equals
from shop.middleware.allow_list import refuse_unless_allowed
from shop.sending.at_once import run_at_once

if TYPE_CHECKING:
    from shop.batches.open_batch import OpenBatch

_CHUNK_JOBS = 1000
_CHUNK_BYTES = 2**20
_SECONDS_FOR_A_MB = 2.0


class Sender:
    """Sends one actor's jobs in the current shop, in the given transaction or the enclosing one."""

    def __init__(
        self,
        actor: DeclaredActor[Any, Any],
        using: object = None,
        priority: object = None,
        expires: object = None,
    ) -> None:
        self._actor = actor
        self._priority = actor.level if priority is None else priority_of(priority, InvalidJob)
        self._expiry = (actor.expires_in, 0.0) if expires is None else expiry_of(expires)
        self._runtime = runtime = current_runtime()
        self._owner = owner_for(runtime, using)
        self._queue = runtime.queues.named(actor.queue_name)
        self._has_a_queue = runtime.queues.stores(actor.queue_name)
        self._batch: OpenBatch | None = open_batch.get()
        if self._batch and self._batch.runtime is not runtime:
            self._batch = None
        if self._batch:
            self._has_a_queue = self._batch.is_stored
            if using is None and self._batch.owner is not None:
                self._owner = self._batch.owner
            self._batch.check_owner(self._owner)
            self._batch.actors.add(actor.actor_name)
        self._hooks = runtime.host_middleware
        self._unannounced: list[tuple[Message[Any], int | None]] = []
        refuse_unless_allowed(runtime, actor, self._owner, self._has_a_queue)
        self._flow = actor.flow_in(runtime) if self._has_a_queue else None
        self._stays_in_sql = bool(
            actor.keep_in(runtime.config) or self._priority or any(self._expiry)
        )

    def send(self, jobs: Sequence[Outgoing], replace: bool = False) -> None:
        """In the caller's transaction, or after the writes of the host's Session, or now."""
        if not self._has_a_queue:
            return self._run_with_no_queue(jobs)
        if self._owner:
            # The caller has named a Session or a Connection, and the jobs are to commit with it.
            if self._flow:
                refuse_to_overtake(self._owner, self._keys_of(jobs, replace))
            self._store(jobs, replace, self._owner)
        elif (debts := debts_to_wait_behind()) is not None:
            # A Session has uncommitted writes, which the jobs may need to see. They wait for it.
            store = partial(self._store, jobs, replace, is_late=True)
            debts.add(Debt(self._runtime.database, store, replace, self._keys_of(jobs, replace)))
        else:
            # The plain case: they are inserted and committed now.
            self._store(jobs, replace, None)
        self._announce()

    def _store(
        self, jobs: Sequence[Outgoing], replace: bool, owner: Owner | None, is_late: bool = False
    ) -> None:
        """`is_late` says that their `send` has returned, as they have waited for a Session."""
        with waiting_at_most(SEND_TIMEOUT + _SECONDS_FOR_A_MB * len(jobs[-1].body) / 2**20):
            if not (owner or replace or self._batch):
                return self._runtime.queues.send(self._queue, jobs)
            self._runtime.queues.change(owner, partial(self._insert, jobs, replace, is_late))
        if self._batch:
            self._batch.note_owner(owner)
        if jobs[0].is_due:
            self._wake_workers(owner)

    def prepare(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], delay: float = 0, at: float = 0
    ) -> Outgoing:
        """Check and encode the arguments, and give the job its id."""
        actor, job_id, sent_at = self._actor, codec.new_id(), int(time.time() * 1000)
        options: dict[str, Any] = {}
        if self._hooks.middleware:
            message: Message[Any] = Message(
                actor.queue_name,
                actor.actor_name,
                tuple(args),
                dict(kwargs),
                options,
                job_id,
                sent_at,
            )
            self._show_to_the_hosts_middleware(message, max(delay, at - sent_at / 1000))
            kwargs = message.kwargs
        call = actor.arguments.dump(args, kwargs)
        names = actor.arguments.stored_names
        body = codec.encode(
            codec.Envelope(
                actor.queue_name, actor.actor_name, *call, job_id, options, sent_at, names
            )
        )
        job = Outgoing(
            job_id, body, delay, actor=actor.actor_name, at=at, stays_in_sql=self._stays_in_sql
        )
        if self._stays_in_sql:
            seconds, moment = self._expiry
            job = job._replace(priority=self._priority, expires_in=seconds, expires_at=moment)
        if actor.describe and self._has_a_queue:
            job = job._replace(description=actor.description_of(args, kwargs))
        if self._flow:
            job = job._replace(**lane_and_keys(actor, call))
        return job._replace(batch_id=self._batch.id_for_a_job()) if self._batch else job

    def _show_to_the_hosts_middleware(self, message: Message[Any], delay: float) -> None:
        milliseconds = round(delay * 1000) or None
        self._hooks.before_enqueue(message, milliseconds)
        self._unannounced.append((message, milliseconds))

    def send_all(self, jobs: Iterable[Outgoing]) -> int:
        count = 0
        try:
            for chunk in _chunks(jobs, _CHUNK_JOBS if self._has_a_queue else 1):
                self.send(chunk)
                count += len(chunk)
        except Exception as error:
            error.add_note(f"send_many had sent the first {count} jobs by then.")
            raise
        return count

    def _keys_of(self, jobs: Sequence[Outgoing], replace: bool) -> Keys:
        digests = {key for job in jobs for key in (job.unique_key, job.order_key)}
        return Keys(digests, order_matters=replace or bool(self._actor.in_order))

    def _run_with_no_queue(self, jobs: Sequence[Outgoing]) -> None:
        if self._actor.unique_for:
            # Now, and not after the caller's commit.
            self._runtime.database.require_schema()
        self._announce()
        for job in jobs:
            run = partial(run_at_once, self._runtime, self._actor, job)
            if self._batch:
                run = partial(run, self._batch.id, self._batch.count)
            if self._owner is None:
                run()
            else:
                after_commit(self._owner, run)
        if self._batch:
            self._batch.note_owner(self._owner)

    def _insert(
        self, jobs: Sequence[Outgoing], replace: bool, is_late: bool, connection: Connection
    ) -> None:
        if self._batch:
            self._batch.admit(connection, is_late)
        if replace:
            sent = codec.decode(jobs[0].body)
            key = UniqueKey.of_call(self._actor, (sent.args, sent.kwargs))
            cancel_equals(self._runtime, connection, key, REPLACED_REASON)
        inserting.insert(connection, self._queue.row_name, jobs)

    def _wake_workers(self, owner: Owner | None) -> None:
        wake = partial(self._runtime.queues.wake_workers, self._queue, self._priority)
        if owner is None:
            wake()
        # To follow a Connection's commit we must make it ourselves. A wake-up is not worth that.
        elif isinstance(owner, Session):
            after_commit(owner, wake)

    def _announce(self) -> None:
        for message, delay in self._unannounced:
            self._hooks.notify("after_enqueue", message, delay)
        self._unannounced.clear()


def _chunks(jobs: Iterable[Outgoing], most: int) -> Iterator[list[Outgoing]]:
    chunk: list[Outgoing] = []
    size = 0
    for job in jobs:
        chunk.append(job)
        size += len(job.body)
        if len(chunk) >= most or size >= _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
