"""`shop.SqlBroker`: the SQL broker under the stock `dramatiq` command, and without the rest.

It keeps the queue's promises: leases, delays in the table, retries that cannot
be lost, and a guard against jobs that kill their worker. Which actors may run,
and what is logged, is up to the middleware that its user chooses.
"""

import threading
from typing import Any

import dramatiq
import sqlalchemy as sa

from shop.brokers import codec
from shop.brokers.claims import Outgoing
from shop.brokers.dsn import Queue
from shop.brokers.sql import broker as sql
from shop.db.database import Database
from shop.db.leases import LeaseTerms
from shop.db.urls import parse_url
from shop.errors import InvalidJob
from shop.worker.process.children import Parent
from shop.worker.sql_consumer import SqlConsumer


class SqlBroker(sql.SqlBroker):
    def __init__(
        self,
        url_or_engine: str | sa.URL | sa.Engine,
        *,
        middleware: list[dramatiq.Middleware] | None = None,
        redeliver_timeout: float = 60,
    ) -> None:
        source = parse_url(url_or_engine) if isinstance(url_or_engine, str) else url_or_engine
        self._terms = LeaseTerms(redeliver_timeout)
        # Set in the child process that tries a suspect.
        self._trial_for: Parent | None = None
        self._current = threading.local()
        super().__init__(Database(source), middleware)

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
            self.publish(message.queue_name, [job])
        self.emit_after("enqueue", message, delay)
        return message

    def consume(
        self, queue_name: str, prefetch: int = 1, timeout: int = 30000
    ) -> dramatiq.Consumer:
        self.database.require_schema()
        queue = Queue(queue_name, "sql", queue_name, terms=self._terms)
        return SqlConsumer(
            self, self.database.engine, queue, prefetch, timeout / 1000, self._trial_for
        )
