"""The queues in `shop_jobs` as a Dramatiq broker. `table.py` has its statements."""

import time
from collections.abc import Sequence
from functools import cached_property, partial

import dramatiq
import sqlalchemy as sa
from dramatiq.errors import QueueJoinTimeout

from shop.brokers.claims import Claim, Line, Outgoing
from shop.brokers.dsn import Queue
from shop.brokers.sql import claiming, inserting, postgresql, table
from shop.brokers.sql.polling import PollResult, QueuePoller
from shop.db.database import SHORT_LOCK_WAIT, Database
from shop.db.tables import jobs


class SqlBroker(dramatiq.Broker):
    def __init__(self, database: Database, middleware: list[dramatiq.Middleware] | None) -> None:
        self.database = database
        super().__init__(middleware=middleware)

    def publish(self, row_name: str, batch: Sequence[Outgoing]) -> None:
        """Insert and commit."""
        inserting.send(self.database, row_name, batch)

    @cached_property
    def workers_database(self) -> Database:
        """For claims and leases. No job can take its connections, however few there are."""
        return self.database.apart()

    def subscribe(self, queues: Sequence[Queue]) -> "SqlSubscription":
        return SqlSubscription(self.workers_database, queues)

    def declare_queue(self, queue_name: str) -> None:
        if queue_name not in self.queues:
            self.emit_before("declare_queue", queue_name)
            self.queues[queue_name] = None
            self.emit_after("declare_queue", queue_name)

    def flush(self, queue_name: str) -> None:
        with self.database.write() as connection:
            connection.execute(sa.delete(jobs).where(jobs.c.queue == queue_name))

    def flush_all(self) -> None:
        for queue_name in self.queues:
            self.flush(queue_name)

    def join(self, queue_name: str, *, timeout: int | None = None) -> None:
        started = time.monotonic()
        any_job = sa.select(jobs.c.id).where(jobs.c.queue == queue_name).limit(1)
        while True:
            with self.database.read() as connection:
                if connection.scalar(any_job) is None:
                    return
            if timeout is not None and time.monotonic() - started > timeout / 1000:
                raise QueueJoinTimeout(queue_name)
            time.sleep(0.1)


class SqlSubscription:
    """How one thread of a worker finds and claims the jobs of its queues."""

    def __init__(self, database: Database, queues: Sequence[Queue]) -> None:
        self._database = database
        self._queues = queues
        self.poller = QueuePoller([queue.row_name for queue in queues])

    def poll(self) -> dict[str, PollResult]:
        """What is due, by each queue's `row_name`. It also moves expired leases on."""
        results = self.poller.poll(self._database)
        for queue in self._queues:
            if results[queue.row_name].has_expired_leases:
                recover = partial(table.recover, row_name=queue.row_name, terms=queue.terms)
                self._database.atomically(recover, SHORT_LOCK_WAIT)
        return results

    def take(self, queue: Queue, line: Line, limit: int) -> list[Claim]:
        """Jobs that are under no flow control."""
        not_before = self.poller.not_before(queue.row_name, line)
        wanted = (queue.row_name, limit, queue.terms, line, not_before)
        database = self._database
        if database.is_postgresql and (claims := postgresql.claim_in_one_trip(database, *wanted)):
            return claims
        return database.atomically(
            lambda connection: claiming.claim_due(connection, *wanted), SHORT_LOCK_WAIT
        )
