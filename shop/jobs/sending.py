"""What `send` does: check the job, then queue it, tie it to a transaction, or run it at once."""

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from dramatiq import Message
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from shop.brokers import codec
from shop.brokers.claims import Outgoing
from shop.brokers.queues import is_for_broker
from shop.db.after_commit import after_commit
from shop.db.deadlines import waiting_at_most
from shop.db.dialects import is_deadlock
from shop.errors import InvalidJob
from shop.jobs.allow_list import AllowedJob
from shop.jobs.declaration import DeclaredActor
from shop.jobs.event_loop import is_on_the_loop, off_the_loop
from shop.jobs.job import Run
from shop.jobs.runner import in_job_context, run_job
from shop.jobs.runtime import Runtime, current_runtime
from shop.jobs.transactions import Owner, checked_owner, connection_of, enclosing_session

_BATCH_JOBS = 1000
_BATCH_BYTES = 2**20
# How long a send waits for each answer of the database.
_PATIENCE = 10.0
_SECONDS_FOR_A_MB = 2.0

# While a test's `jobs` fixture is here, it takes the place of every queue.
interceptors: list[Callable[[Runtime, str, Outgoing], None]] = []


def has_queue(runtime: Runtime, queue: str) -> bool:
    return bool(interceptors) or runtime.is_queued(queue)


class Sender:
    """Sends one actor's jobs in the current shop, in the given transaction or the enclosing one."""

    def __init__(self, actor: DeclaredActor[Any, Any], using: object = None) -> None:
        self._actor = actor
        self._runtime = runtime = current_runtime()
        self._owner = enclosing_session(runtime) if using is None else checked_owner(runtime, using)
        self._queue = runtime.queues.named(actor.queue_name)
        self._queued = has_queue(runtime, actor.queue_name)
        self._hooks = runtime.host_middleware
        self._unannounced: list[tuple[Message[Any], int | None]] = []
        if self._owner and self._queued and not (interceptors or runtime.database.is_sqlite):
            # What must be read is read on the caller's connection: there may be no other to get.
            with self._in_the_callers_transaction(self._owner, _PATIENCE) as connection:
                runtime.switch_cache.current(on=connection)
        self._check_allowed()
        self._flow = actor.flow_in(runtime) if self._queued else None

    def _check_allowed(self) -> None:
        actor, modules = self._actor, self._runtime.modules
        if self._queued:
            _ = self._runtime.checked_queues
        owner = modules.owner_of(actor.python_module)
        if (owner or self._queued) and (
            why := modules.refusal(actor.actor_name, actor.python_module)
        ):
            if owner:
                remedy = f"Run `shop module enable {owner}`"
            elif actor.python_module == "__main__":
                remedy = "A worker cannot import a script: move the actor to a module, and list it"
            else:
                remedy = f'Add "{actor.python_module}" to SHOP_MODULES, so that workers have it too'
            raise InvalidJob(f"A job of {actor.actor_name} cannot be sent: {why}. {remedy}.")

    def prepare(self, args: Sequence[Any], kwargs: Mapping[str, Any], delay: float = 0) -> Outgoing:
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
            milliseconds = round(delay * 1000) or None
            self._hooks.before_enqueue(message, milliseconds)
            self._unannounced.append((message, milliseconds))
            kwargs = message.kwargs
        call = actor.arguments.dump(args, kwargs)
        body = codec.encode(
            codec.Envelope(actor.queue_name, actor.actor_name, *call, job_id, options, sent_at)
        )
        if self._flow is None:
            return Outgoing(job_id, body, delay)
        return Outgoing(job_id, body, delay, actor.actor_name, unique_key(actor, call))

    def send_all(self, jobs: Iterable[Outgoing]) -> int:
        count = 0
        try:
            for batch in _batches(jobs, _BATCH_JOBS if self._queued else 1):
                self.send(batch)
                count += len(batch)
        except Exception as error:
            error.add_note(f"send_many had sent the first {count} jobs by then.")
            raise
        return count

    def send(self, batch: Sequence[Outgoing]) -> None:
        if self._queued and not interceptors:
            self._store(batch)
            return self._announce()
        self._announce()
        for job in batch:
            if interceptors:
                action = partial(interceptors[-1], self._runtime, self._queue.name, job)
            else:
                action = partial(self._run_now, job)
            if self._owner is None:
                action()
            else:
                after_commit(self._owner, action)

    def _store(self, batch: Sequence[Outgoing]) -> None:
        queues, queue, owner = self._runtime.queues, self._queue, self._owner
        seconds = _PATIENCE + _SECONDS_FOR_A_MB * len(batch[-1].body) / 2**20
        if owner is None:
            try:
                with waiting_at_most(seconds):
                    return queues.send(queue, batch)
            except DBAPIError as error:
                raise self._runtime.database.unavailable(error) from error
        with self._in_the_callers_transaction(owner, seconds) as connection:
            queues.store(connection, queue, batch)
        if is_for_broker(queue, batch[0]):
            after_commit(owner, partial(queues.forward, queue, len(batch)))

    @contextmanager
    def _in_the_callers_transaction(self, owner: Owner, seconds: float) -> Iterator[Connection]:
        database = self._runtime.database
        if database.is_sqlite:
            database.require_schema()
        try:
            connection = connection_of(database, owner)
            with waiting_at_most(seconds), database.watching(connection):
                database.require_schema(on=connection)
                yield connection
        except DBAPIError as error:
            # A deadlock is the caller's to catch, and to start its transaction again.
            if is_deadlock(error):
                raise
            raise database.unavailable(error) from error

    def _announce(self) -> None:
        for message, delay in self._unannounced:
            self._hooks.notify("after_enqueue", message, delay)
        self._unannounced.clear()

    def _run_now(self, outgoing: Outgoing) -> None:
        if is_on_the_loop():
            # Waiting for it here would stop the loop that it may need.
            return off_the_loop(partial(self._run_now, outgoing))
        # Through the bytes, so that the actor gets the same copies as it would from a queue.
        actor, envelope = self._actor, codec.decode(outgoing.body)
        job = AllowedJob(outgoing.id, actor.actor_name, actor.queue_name, 1, actor, envelope)
        self._runtime.modules.load()
        run_job(self._runtime, job, Run(job))


def lane_columns(runtime: Runtime, job: AllowedJob) -> dict[str, Any]:
    """Where a stored job belongs under its actor's present flow control."""
    if job.declared.flow_in(runtime) is None:
        return {"lane": "", "unique_key": None}
    call = (job.envelope.args, job.envelope.kwargs)
    key = in_job_context(runtime, partial(unique_key, job.declared, call))
    return {"lane": job.actor, "unique_key": key}


def unique_key(
    actor: DeclaredActor[Any, Any], call: tuple[list[Any], dict[str, Any]]
) -> str | None:
    if actor.unique_on is None:
        return None
    arguments = actor.arguments.fingerprint(call, actor.unique_on)
    text = f"{actor.queue_name} {actor.actor_name} {arguments}"
    return hashlib.sha256(text.encode()).hexdigest()[:40]


def _batches(jobs: Iterable[Outgoing], most: int) -> Iterator[list[Outgoing]]:
    batch: list[Outgoing] = []
    size = 0
    for job in jobs:
        batch.append(job)
        size += len(job.body)
        if len(batch) >= most or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
