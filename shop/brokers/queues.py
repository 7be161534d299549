"""A shop's queues, and the road that a job takes into each."""

import logging
import time
from collections.abc import Sequence
from importlib.util import find_spec

from sqlalchemy import Connection

from shop.brokers.claims import Outgoing, Transport
from shop.brokers.dsn import Queue, queue_from_settings
from shop.brokers.sql import inserting, table
from shop.config import Config
from shop.db.database import Database
from shop.db.deadlines import waiting_at_most
from shop.db.waking import Waker
from shop.errors import missing_extra, outage_text, summary_of

log = logging.getLogger("shop.brokers")

_PATIENCE = _REST_AFTER_FAILURE = 10.0


class Queues:
    def __init__(self, config: Config, database: Database) -> None:
        self._config = config
        self._database = database
        self._queues: dict[str, Queue] = {}
        self._transports: dict[str, Transport] = {}
        self._forward_again_at = 0.0
        self.waker = Waker(database)

    def named(self, name: str) -> Queue:
        if name not in self._queues:
            self._queues[name] = queue_from_settings(name, self._config)
        return self._queues[name]

    def transport(self, queue: Queue) -> Transport:
        if queue.name not in self._transports:
            self._transports[queue.name] = _open_transport(queue)
        return self._transports[queue.name]

    def send(self, queue: Queue, batch: Sequence[Outgoing]) -> None:
        """The jobs are safe once this returns. They share a delay and a lane."""
        if is_for_broker(queue, batch[0]):
            self._publish(queue, batch)
        else:
            inserting.send(self._database, queue.row_name, batch)
            if batch[0].is_due:
                self.wake_workers(queue)

    def _publish(self, queue: Queue, batch: Sequence[Outgoing]) -> None:
        self.transport(queue).publish(batch)
        # Not through the database, on which a send to a broker must not depend.
        self.waker.wake(broker_topic(queue), only_here=True)

    def wake_workers(self, queue: Queue) -> None:
        self.waker.wake(queue.row_name)

    def store(self, connection: Connection, queue: Queue, batch: Sequence[Outgoing]) -> None:
        inserting.insert(connection, queue.row_name, batch, traced=is_for_broker(queue, batch[0]))

    def forward(self, queue: Queue, count: int) -> None:
        """Pass on to the broker as many rows as a commit has just added.

        Never raises: the caller's commit stands, and workers take whatever stays in SQL.
        """
        if time.monotonic() < self._forward_again_at:
            return
        try:
            with waiting_at_most(_PATIENCE):
                while count > 0 and (moved := self._forward_batch(queue, min(count, 250))):
                    count -= moved
        except Exception as error:
            # Without a rest, every commit would wait for a broker that is down.
            self._forward_again_at = time.monotonic() + _REST_AFTER_FAILURE
            log.warning(
                "Jobs for %s wait in SQL, where workers will find them: %s",
                queue,
                outage_text(error) or summary_of(error),
            )

    def _forward_batch(self, queue: Queue, limit: int) -> int:
        claims = self._database.atomically(
            lambda connection: table.claim_due(
                connection, queue.row_name, limit, queue.terms, to_forward=True
            )
        )
        if not claims:
            return 0
        settle = table.release
        try:
            self._publish(queue, [Outgoing(claim.identity, claim.body) for claim in claims])
            settle = table.finish
        finally:
            self._database.atomically(lambda connection: settle(connection, claims))
        return len(claims)


def broker_topic(queue: Queue) -> str:
    """What a signal for the broker's jobs is called. One for the rows in SQL is `row_name`."""
    return f"broker {queue.row_name}"


def is_for_broker(queue: Queue, job: Outgoing) -> bool:
    return (
        queue.server is not None
        and job.is_due
        and not (job.lane or job.stays_in_sql or job.batch_id)
    )


def _open_transport(queue: Queue) -> Transport:
    if queue.kind == "redis":
        if not find_spec("redis"):
            raise missing_extra("A redis:// transport", "redis")
        from shop.brokers.redis import RedisTransport

        return RedisTransport(queue)
    if not find_spec("pika"):
        raise missing_extra("An amqp:// transport", "rabbitmq")
    from shop.brokers.rabbitmq import RabbitTransport

    return RabbitTransport(queue)
