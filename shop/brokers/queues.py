"""A shop's queues: their brokers, and the road that a job takes into each."""

import logging
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from shop.brokers.claims import HIGH, Outgoing, ServerBroker
from shop.brokers.dsn import Queue, Server, queue_from_settings
from shop.brokers.sql.broker import SqlBroker
from shop.brokers.waking import Waker
from shop.config import Config
from shop.db.database import Database
from shop.db.joining import Owner, joining
from shop.errors import missing_extra

log = logging.getLogger("shop.jobs")

T = TypeVar("T")

_ASK_AGAIN_AFTER = 30.0


class Queues:
    def __init__(self, config: Config, database: Database) -> None:
        self._config = config
        # Where a job that was sent can be found.
        self.database = database
        self._queues: dict[str, Queue] = {}
        self._brokers: dict[str, ServerBroker] = {}
        # For each server, when to ask it again, and why jobs do not go there.
        self._risks: dict[Server, tuple[float, str | None]] = {}
        self.sql = SqlBroker(database, middleware=[])
        self.waker = Waker(database)

    def named(self, name: str) -> Queue:
        if name not in self._queues:
            self._queues[name] = queue_from_settings(name, self._config)
        return self._queues[name]

    def stores(self, name: str) -> bool:
        """False if the jobs of that queue run at once."""
        return self.named(name).kind != "sync"

    def broker(self, queue: Queue) -> ServerBroker:
        if queue.name not in self._brokers:
            self._brokers[queue.name] = _open_broker(queue)
        return self._brokers[queue.name]

    def why_not_its_broker(self, queue: Queue) -> str | None:
        """In prod, jobs go to no broker that might lose them."""
        if not queue.server or queue.server.is_volatile or self._config.environment != "prod":
            return None
        ask_at, why = self._risks.get(queue.server, (0, None))
        if time.monotonic() >= ask_at:
            risk, before = self.broker(queue).risk_of_loss(), why
            why = risk and f"{risk}, or accept the risk with ?volatile=true in the DSN."
            self._risks[queue.server] = time.monotonic() + _ASK_AGAIN_AFTER, why
            if why and why != before:
                log.warning("Jobs wait in SQL, and not in Redis at %s. %s", queue.server, why)
        return why

    def takes_plain_jobs(self, queue: Queue) -> bool:
        """Whether it has a broker that they go to."""
        return bool(queue.server) and not self.why_not_its_broker(queue)

    def send(self, queue: Queue, batch: Sequence[Outgoing]) -> None:
        """Outside any transaction. The jobs share a delay and a lane, and are safe on return."""
        first = batch[0]
        if first.is_due and not (first.lane or first.stays_in_sql) and self.takes_plain_jobs(queue):
            self.broker(queue).publish(batch)
            # Not through the database, on which a send to a broker must not depend.
            self.waker.wake(broker_topic(queue), only_here=True)
        else:
            try:
                self.sql.publish(queue.row_name, batch)
            except DBAPIError as error:
                raise self.database.unavailable(error) from error
            if first.is_due:
                self.wake_workers(queue, first.priority)

    def wake_workers(self, queue: Queue, priority: int) -> None:
        self.waker.wake(row_topic(queue, priority))

    def change(self, owner: Owner | None, work: Callable[[Connection], T]) -> T:
        """Change the queue's tables in the owner's transaction or, with none, in one of our own."""
        if owner is None:
            return self.database.atomically(work)
        with joining(self.database, owner) as connection:
            return work(connection)

    def with_failed_jobs(self, their_own: Database) -> list[Database]:
        """A failed job passes through the shop's database on its way to their own."""
        return list(dict.fromkeys([self.database, their_own]))


def row_topic(queue: Queue, priority: int) -> str:
    """What a signal for jobs in SQL is called. Even a busy worker heeds the one for `high`."""
    return f"high {queue.row_name}" if priority == HIGH else queue.row_name


def broker_topic(queue: Queue) -> str:
    return f"broker {queue.row_name}"


def _open_broker(queue: Queue) -> ServerBroker:
    if queue.kind == "redis":
        if not find_spec("redis"):
            raise missing_extra("A redis:// transport", "redis")
        from shop.brokers.redis import RedisBroker

        return RedisBroker(queue)
    if not find_spec("pika"):
        raise missing_extra("An amqp:// transport", "rabbitmq")
    from shop.brokers.rabbitmq import RabbitmqBroker

    return RabbitmqBroker(queue)
