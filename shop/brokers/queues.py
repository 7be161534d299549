"""A shop's queues, and the road that a job takes into each."""

from collections.abc import Sequence
from importlib.util import find_spec

from shop.brokers.claims import Outgoing, Transport
from shop.brokers.dsn import Queue, queue_from_settings
from shop.brokers.sql import inserting
from shop.brokers.waking import Waker
from shop.config import Config
from shop.db.database import Database
from shop.errors import missing_extra


class Queues:
    def __init__(self, config: Config, database: Database) -> None:
        self._config = config
        self._database = database
        self._queues: dict[str, Queue] = {}
        self._transports: dict[str, Transport] = {}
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
        """Outside any transaction. The jobs share a delay and a lane, and are safe on return."""
        first = batch[0]
        if queue.server and first.is_due and not (first.lane or first.stays_in_sql):
            self.transport(queue).publish(batch)
            # Not through the database, on which a send to a broker must not depend.
            self.waker.wake(broker_topic(queue), only_here=True)
        else:
            inserting.send(self._database, queue.row_name, batch)
            if first.is_due:
                self.wake_workers(queue)

    def wake_workers(self, queue: Queue) -> None:
        self.waker.wake(queue.row_name)


def broker_topic(queue: Queue) -> str:
    """What a signal for the broker's jobs is called. One for the rows in SQL is `row_name`."""
    return f"broker {queue.row_name}"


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
