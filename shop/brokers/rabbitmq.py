"""A queue on Dramatiq's RabbitmqBroker: durable, with confirmed publishing.

Workers pull what they have room for, where Dramatiq's consumer would have the
server push a fixed number, and hoard them.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import pika
from dramatiq.brokers import rabbitmq as stock

from shop.brokers.amqp import AmqpConnection, connection_options, declare, disconnect
from shop.brokers.claims import Claim, Memory, Outgoing, QueueCounts, origin_from
from shop.brokers.codec import new_id
from shop.brokers.dsn import Queue
from shop.db.leases import new_token
from shop.errors import Unavailable

T = TypeVar("T")

_DEADLINE = 8.0
_HEARTBEAT_GRAIN = 0.2


def _unavailable(queue: Queue, error: Exception) -> Unavailable:
    remedy = "Check that it is running, and check the DSN's host, credentials and vhost."
    cause = str(error) or next(map(repr, error.args), "") or type(error).__name__
    if isinstance(error, TimeoutError | pika.exceptions.ConnectionBlockedTimeout):
        cause, remedy = (
            "it gave no answer",
            "Check that it is running, and has no memory or disk alarm.",
        )
    elif isinstance(error, pika.exceptions.ChannelClosedByBroker):
        cause, remedy = error.reply_text, "Check the queue's arguments, and the user's permissions."
    elif not isinstance(error, pika.exceptions.AMQPConnectionError | OSError):
        # Its text may quote the message.
        cause = type(error).__name__
    return Unavailable(f"RabbitMQ at {queue.server} cannot be used: {cause[:300]}. {remedy}")


class RabbitmqBroker(stock.RabbitmqBroker):
    def __init__(self, queue: Queue, heartbeat: int = 30) -> None:
        super().__init__(
            confirm_delivery=True, middleware=[], **connection_options(queue, heartbeat)
        )
        self.queue = queue
        self._sender: AmqpConnection | None = None

    def _call(self, work: Callable[[Any], T]) -> T:
        connection = self._sender
        # After a fork the thread is gone, and the socket is the parent's.
        if connection is None or connection.process != os.getpid():
            connection = self._sender = AmqpConnection(self, self.queue.stored_as)
        future = connection.submit(work)
        try:
            return future.result(_DEADLINE)
        except Exception as error:
            if not future.done():
                future.cancel()
                self._sender = None
                connection.abandon()
            raise _unavailable(self.queue, error) from error

    def publish(self, jobs: Sequence[Outgoing]) -> None:
        pending = list(reversed(jobs))

        def publish_some(broker: Any) -> None:
            # Each is confirmed in turn, so a batch is cut up to stay inside the deadline.
            stop_at = time.monotonic() + 1
            while pending and time.monotonic() < stop_at:
                job = pending[-1]
                properties = pika.BasicProperties(delivery_mode=2, message_id=job.id)
                broker.channel.basic_publish(
                    "", self.queue.stored_as, job.body, properties, mandatory=True
                )
                pending.pop()

        try:
            while pending:
                self._call(publish_some)
        finally:
            pending.clear()

    def counts(self) -> QueueCounts:
        waiting = self._call(lambda broker: declare(broker, self.queue.stored_as))
        return QueueCounts(waiting, 0, None, None if waiting else 0)

    def try_a_write(self) -> None:
        # No queue has the empty name, so the server confirms it and drops it.
        self._call(lambda broker: broker.channel.basic_publish("", "", b""))

    def memory(self) -> Memory:
        return Memory()

    def risk_of_loss(self) -> str | None:
        return None

    def delayed_by_dramatiq(self) -> int:
        # A queue that stock Dramatiq has declared is refused whole, for its dead-letter arguments.
        return 0

    def subscribe(self) -> "RabbitSubscription":
        return RabbitSubscription(self.queue)


class RabbitSubscription:
    def __init__(self, queue: Queue) -> None:
        self._queue, self._name = queue, queue.stored_as
        # The server drops a frozen worker after about two silent heartbeats.
        self._broker = RabbitmqBroker(
            queue, heartbeat=max(1, min(20, int(queue.terms.timeout / 3)))
        )
        self._unacknowledged: set[int] = set()
        self._taken_at = 0.0
        with self._reaching():
            declare(self._broker, self._name)
            self._channel = self._broker.channel

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # Pika's errors share no base class, and some are its own assertions.
            self.close()
            raise _unavailable(self._queue, error) from error

    def take(self, limit: int) -> list[Claim]:
        with self._reaching():
            first, self._taken_at = self._channel.basic_get(self._name), time.monotonic()
            if first[0] is None:
                return []
            deliveries = [first, *self._burst(min(limit - 1, first[0].message_count))]
        self._unacknowledged.update(method.delivery_tag for method, _, _ in deliveries)
        # A token each, as two may be copies of one job, and only one may checkpoint.
        return [
            Claim(
                body or b"",
                new_token(),
                origin=origin_from(os.fsencode(properties.message_id or new_id())),
                crashes=int(method.redelivered),
                receipt=method.delivery_tag,
            )
            for method, properties, body in deliveries
        ]

    def _burst(self, count: int) -> list[Any]:
        """Up to that many jobs in one round trip, from a consumer that lives no longer."""
        deliveries: list[Any] = []
        if count <= 0:
            return deliveries
        self._channel.basic_qos(prefetch_count=count)
        tag = self._channel.basic_consume(self._name, lambda _, *parts: deliveries.append(parts))
        while (before := len(deliveries)) < count:
            self._broker.connection.process_data_events(0.05)
            if len(deliveries) == before:
                break
        self._channel.basic_cancel(tag)
        return deliveries

    def acknowledge(self, claims: Sequence[Claim]) -> None:
        tags: list[Any] = [claim.receipt for claim in claims]
        self._unacknowledged.difference_update(tags)
        # One frame covers every job before the oldest that is still out.
        oldest_out = min(self._unacknowledged, default=max(tags) + 1)
        with self._reaching():
            if covered := [tag for tag in tags if tag < oldest_out]:
                self._channel.basic_ack(max(covered), multiple=True)
            for tag in tags:
                if tag > oldest_out:
                    self._channel.basic_ack(tag)

    def keep_alive(self) -> None:
        # Taking has answered the server's heartbeats too.
        if time.monotonic() > self._taken_at + _HEARTBEAT_GRAIN:
            with self._reaching():
                self._broker.connection.process_data_events(0)

    def close(self) -> None:
        disconnect(self._broker)
