"""The SQL queue as a plain `dramatiq.Broker`, for use without the rest of shop-jobs.

It keeps the queue's promises: leases, delays in the table, retries that cannot
be lost, and a guard against jobs that kill their worker. Which actors may run,
and what is logged, is up to the middleware that its user chooses.
"""

import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, TypeVar

import dramatiq
import sqlalchemy as sa
from dramatiq.errors import ConnectionClosed, DecodeError, QueueJoinTimeout
from sqlalchemy.exc import SQLAlchemyError

from shop.brokers import codec
from shop.brokers.claims import MAX_CRASHES, SUSPECT_CRASHES, Claim, Outgoing
from shop.brokers.dsn import Queue
from shop.brokers.sql import table
from shop.brokers.sql.polling import QueuePoller
from shop.db.database import Database
from shop.db.leases import LeaseTerms, heartbeat
from shop.db.tables import jobs
from shop.db.urls import parse_url
from shop.errors import InvalidJob, Unavailable, Unreadable, summary_of
from shop.failed.store import (
    GENERIC_REASON,
    KILLED_REASON,
    UNREADABLE_PREFIX,
    Failure,
)
from shop.middleware.delivery import Delivery
from shop.worker.settling import settle

T = TypeVar("T")
_POLL = 0.1


class _Delivery(dramatiq.MessageProxy):
    def __init__(self, message: dramatiq.Message[Any], claim: Claim) -> None:
        super().__init__(message)
        self.claim = claim
        self.retry: Outgoing | None = None


class SqlBroker(dramatiq.Broker):
    def __init__(
        self,
        url_or_engine: str | sa.URL | sa.Engine,
        *,
        middleware: list[dramatiq.Middleware] | None = None,
        redeliver_timeout: float = 60,
    ) -> None:
        source = parse_url(url_or_engine) if isinstance(url_or_engine, str) else url_or_engine
        self._database = Database(source)
        self._terms = LeaseTerms(redeliver_timeout)
        # What this process holds, and which of those jobs runs alone.
        self._held: set[Claim] = set()
        self._alone: Claim | None = None
        self._claiming = threading.Lock()
        self._current = threading.local()
        super().__init__(middleware=middleware)

    def declare_queue(self, queue_name: str) -> None:
        if queue_name not in self.queues:
            self.emit_before("declare_queue", queue_name)
            self.queues[queue_name] = None
            self.emit_after("declare_queue", queue_name)

    def emit_before(self, signal: str, *args: Any, **kwargs: Any) -> None:
        if signal in ("process_message", "ack", "nack"):
            self._current.delivery = args[0] if signal == "process_message" else None
        super().emit_before(signal, *args, **kwargs)

    def enqueue(
        self, message: dramatiq.Message[Any], *, delay: int | None = None
    ) -> dramatiq.Message[Any]:
        job = Outgoing(message.message_id, message.encode(), (delay or 0) / 1000)
        if len(job.body) > codec.MAX_BYTES:
            raise InvalidJob("A message may take 15 MB at most. Store the data, and pass its id.")
        self.emit_before("enqueue", message, delay)
        running = getattr(self._current, "delivery", None)
        if running is not None and running.message_id == message.message_id:
            # Dramatiq acknowledges even if a retry could not be queued. So the retry is
            # written by the acknowledgement itself.
            running.retry = job
        else:
            table.send(self._database, message.queue_name, [job])
        self.emit_after("enqueue", message, delay)
        return message

    def consume(
        self, queue_name: str, prefetch: int = 1, timeout: int = 30000
    ) -> dramatiq.Consumer:
        self._database.require_schema()
        return _Consumer(self, queue_name, prefetch, timeout / 1000)

    def flush(self, queue_name: str) -> None:
        with self._database.write() as connection:
            connection.execute(sa.delete(jobs).where(jobs.c.queue == queue_name))

    def flush_all(self) -> None:
        for queue_name in self.queues:
            self.flush(queue_name)

    def join(self, queue_name: str, *, timeout: int | None = None) -> None:
        started = time.monotonic()
        any_job = sa.select(jobs.c.id).where(jobs.c.queue == queue_name).limit(1)
        while True:
            with self._database.read() as connection:
                if connection.scalar(any_job) is None:
                    return
            if timeout is not None and time.monotonic() - started > timeout / 1000:
                raise QueueJoinTimeout(queue_name)
            time.sleep(_POLL)


class _Consumer(dramatiq.Consumer):
    def __init__(self, broker: SqlBroker, queue: str, prefetch: int, timeout: float) -> None:
        self._broker = broker
        self._queue = queue
        self._prefetch = prefetch
        self._timeout = timeout
        self._terms = broker._terms
        self._poller = QueuePoller([queue])
        self._held: set[Claim] = set()
        self._ready: deque[Claim] = deque()
        self._settled = threading.Event()
        self._renewal = ExitStack()
        self._renewal.enter_context(heartbeat(self._renew, self._terms.renew_every))

    def _write(self, work: Callable[[sa.Connection], T]) -> T:
        try:
            return self._broker._database.atomically(work)
        except (SQLAlchemyError, Unavailable) as error:
            # On this error alone, Dramatiq tries the acknowledgement again.
            raise ConnectionClosed(summary_of(error)) from error

    def _renew(self) -> None:
        if held := self._held.copy():
            self._write(lambda connection: table.renew(connection, held, self._terms))

    def __next__(self) -> dramatiq.MessageProxy | None:
        give_up_at = time.monotonic() + self._timeout
        while True:
            self._settled.clear()
            try:
                if not self._ready:
                    with self._broker._claiming:
                        self._claim()
                while self._ready:
                    delivery = self._read(self._ready[0])
                    self._ready.popleft()
                    if delivery:
                        return delivery
            except (SQLAlchemyError, Unavailable, ConnectionClosed) as error:
                # Raising would make Dramatiq replace this consumer, and drop its leases.
                self._broker.logger.warning("The queue cannot be read: %s", summary_of(error))
                time.sleep(1)
            if time.monotonic() >= give_up_at:
                return None
            self._settled.wait(min(_POLL, self._timeout))

    def _claim(self) -> None:
        broker, room = self._broker, self._prefetch - len(self._held)
        seen = self._poller.poll(broker._database)[self._queue]
        if seen.expired:
            self._write(lambda connection: table.recover(connection, self._queue, self._terms))
        if room > 0 and seen.due and broker._alone not in broker._held:
            claims = self._write(lambda connection: self._claim_safely(connection, room))
            broker._held.update(claims)
            self._held.update(claims)
            self._ready.extend(claims)

    def _claim_safely(self, connection: sa.Connection, room: int) -> list[Claim]:
        """A batch or, if a suspect is among it and the process is idle, that suspect alone."""
        claims = table.claim_due(connection, self._queue, room, self._terms)
        suspect = next((held for held in claims if held.crashes == SUSPECT_CRASHES), None)
        if suspect is None:
            return claims
        kept = [] if self._broker._held else [suspect]
        table.release(connection, [held for held in claims if held not in kept])
        if kept:
            table.mark_alone(connection, suspect, self._terms)
            self._broker._alone = suspect
        return kept

    def _read(self, claim: Claim) -> _Delivery | None:
        if claim.crashes >= MAX_CRASHES:
            self._set_aside(claim, KILLED_REASON)
            return None
        try:
            if codec.decode(claim.body).queue_name != self._queue:
                raise Unreadable("it names another queue")
            message = dramatiq.Message.decode(claim.body)
        except (Unreadable, DecodeError) as error:
            self._set_aside(claim, f"{UNREADABLE_PREFIX}{error}")
            return None
        message.options.pop("eta", None)
        return _Delivery(message, claim)

    def ack(self, message: dramatiq.MessageProxy) -> None:
        assert isinstance(message, _Delivery)
        claim, retry = message.claim, message.retry
        if retry:
            changes = {"body": retry.body, "attempts": claim.attempts + 1}
            self._write(
                lambda connection: table.reschedule(connection, claim, retry.delay, changes)
            )
        else:
            self._write(lambda connection: table.finish(connection, [claim]))
        self._forget([claim])

    def nack(self, message: dramatiq.MessageProxy) -> None:
        assert isinstance(message, _Delivery)
        error = message._exception
        details = "" if error is None else "".join(traceback.format_exception(error))
        self._set_aside(message.claim, GENERIC_REASON, details)

    def _set_aside(self, claim: Claim, reason: str, details: str = "") -> None:
        actor = codec.actor_named_in(claim.body)
        failure = Failure(self._queue, actor, actor, reason, details)
        queue = Queue(self._queue, "sql", self._queue, terms=self._terms)
        try:
            settle(self._broker._database, [Delivery(claim, queue, outcome=failure)])
        except (SQLAlchemyError, Unavailable) as error:
            raise ConnectionClosed(summary_of(error)) from error
        self._forget([claim])

    def requeue(self, messages: Iterable[dramatiq.MessageProxy]) -> None:
        self._release([message.claim for message in messages])

    def _release(self, claims: list[Claim]) -> None:
        if claims:
            self._write(lambda connection: table.release(connection, claims))
            self._forget(claims)

    def _forget(self, claims: list[Claim]) -> None:
        self._held.difference_update(claims)
        self._broker._held.difference_update(claims)
        self._settled.set()

    def close(self) -> None:
        with self._renewal:
            self._release(list(self._ready))
            self._ready.clear()
