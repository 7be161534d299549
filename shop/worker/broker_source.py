"""Feeds the worker from one queue of Redis or RabbitMQ.

A job that succeeds quickly is acknowledged, and never touches SQL. Any other (it
failed, is handed back, has reported progress, is still running after a second, or the
connection broke)
first becomes a row that this worker holds, and only then leaves the broker. From
there on it has the table's guarantees, and no broker's time-out can reach it.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from sqlalchemy import Connection

from shop.brokers.claims import Claim, Subscription
from shop.brokers.codec import MAX_BYTES
from shop.brokers.dsn import Queue
from shop.brokers.queues import broker_topic
from shop.brokers.sql import adopting
from shop.db.database import SHORT_LOCK_WAIT
from shop.db.server_checks import try_a_write
from shop.host.runtime import Runtime
from shop.jobs.delivery import Delivery
from shop.jobs.outcomes import REMEMBERED, SUCCESS
from shop.worker.buffer import JobBuffer
from shop.worker.settling import leave_to_others
from shop.worker.source import SECOND_LOOK, Source
from shop.worker.sql_source import SqlSource


class BrokerSource(Source):
    def __init__(self, runtime: Runtime, queue: Queue, buffer: JobBuffer, rows: SqlSource) -> None:
        super().__init__(str(queue), buffer)
        self._database = runtime.worker_database
        self._queue = queue
        self._broker = runtime.queues.broker(queue)
        self._feed = buffer.add_feed(queue, self)
        self._rows = rows
        self._subscription: Subscription | None = None
        self._alive_at = 0.0
        self._move_after = min(1.0, queue.terms.timeout / 4)
        # Held on the subscription; cut off from it; and given up, though still running.
        self._held: set[Delivery] = set()
        self._stranded: set[Delivery] = set()
        self._lost: set[Delivery] = set()
        self._ended: set[Delivery] = set()
        self._orphans: list[Claim] = []

    def steps(self) -> Iterable[Callable[[], None]]:
        return self._acknowledge, self._move_to_table, self._take

    def topics(self) -> dict[str, Callable[[], None]]:
        return {broker_topic(self._queue): partial(self.hear_of_jobs, self._queue)}

    @contextmanager
    def _connected(self) -> Iterator[Subscription]:
        try:
            if self._subscription is None:
                self._subscription = self._broker.subscribe()
            yield self._subscription
        except Exception:
            self.close()
            raise

    def close(self) -> None:
        subscription, self._subscription = self._subscription, None
        self._orphans.clear()
        self._stranded |= self._held
        self._held = set()
        if subscription:
            subscription.close()

    def _acknowledge(self) -> None:
        for delivery in self.collect_finished():
            if delivery.claim.row_id:
                self._rows.report(delivery)
            else:
                self._ended.add(delivery)
        self._give_up_if_out_of_touch()
        if forgotten := self._ended & self._lost:
            self._lost -= forgotten
            for delivery in forgotten:
                leave_to_others(delivery)
            self._settled(list(forgotten))
        done = [
            each
            for each in self._ended
            if each in self._held and each.outcome in (SUCCESS, REMEMBERED)
        ]
        if done:
            with self._connected() as subscription:
                subscription.acknowledge([each.claim for each in done])
            self._held.difference_update(done)
            self._settled(done)

    def _give_up_if_out_of_touch(self) -> None:
        """After so long a silence another worker may have the jobs, and has the last word.

        Each step asks, since the process may have been frozen during the step before.
        """
        silent_for = time.monotonic() - self._alive_at
        if (self._held or self._stranded) and silent_for > self._queue.terms.length * 0.75:
            self.close()
            self._lost |= self._stranded
            self._stranded = set()

    def _settled(self, deliveries: Sequence[Delivery]) -> None:
        self._ended.difference_update(deliveries)
        self._buffer.settled(deliveries, self)

    def _move_to_table(self) -> None:
        self._give_up_if_out_of_touch()
        long_ago = time.monotonic() - self._move_after
        live = [
            each
            for each in self._held
            if each in self._ended
            or each.claimed_at < long_ago
            or (each.tracker and (each.tracker.progress or each.tracker.has_record))
        ]
        moving = [*live, *self._stranded]
        orphans = list(self._orphans)
        if not (moving or orphans):
            return
        row_name, terms = self._queue.row_name, self._queue.terms

        def write(connection: Connection) -> list[int]:
            for orphan in orphans:
                adopting.receive_orphan(connection, row_name, orphan, terms)
            return [adopting.adopt(connection, row_name, each.claim, terms) for each in moving]

        row_ids = self._database.atomically(write, SHORT_LOCK_WAIT)
        self._held.difference_update(live)
        self._stranded.clear()
        self._orphans.clear()
        for delivery, row_id in zip(moving, row_ids, strict=True):
            self._pass_on(delivery, row_id)
        if orphans:
            # Counts as activity, so that `--until-empty` looks at the table again.
            self._buffer.settled([], self)
        if live or orphans:
            with self._connected() as subscription:
                subscription.acknowledge([*orphans, *(each.claim for each in live)])

    def _pass_on(self, delivery: Delivery, row_id: int) -> None:
        if not row_id:
            self._lost.add(delivery)
            return
        delivery.claim.row_id = row_id
        self._rows.take_over(delivery)
        if delivery in self._ended:
            self._ended.remove(delivery)
            self._rows.report(delivery)

    def _take(self) -> None:
        if self._buffer.closed and self._subscription is None:
            return
        asked_at = time.monotonic()
        self._give_up_if_out_of_touch()
        if self.collect_signals():
            self.come_back_in(SECOND_LOOK)
        if self._subscription is None and self._queue.kind == "amqp":
            # RabbitMQ 4 deletes a job at its 20th delivery. One is enough if we can make it a row.
            try_a_write(self._database, SHORT_LOCK_WAIT)
        with self._connected() as subscription:
            subscription.keep_alive()
            if not self._stranded:
                self._alive_at = asked_at
            if self._orphans or not (room := self._buffer.reserve(self._feed)):
                return
            fresh: list[Claim] = []
            try:
                claims = subscription.take(room)
                fresh = [claim for claim in claims if not claim.crashes]
            finally:
                self._buffer.keep(self._feed, room, len(fresh))
        for claim in claims:
            # An oversized body is cut to fit MariaDB. The extra byte keeps it unreadable.
            claim.body = claim.body[: MAX_BYTES + 1]
        self._orphans = [claim for claim in claims if claim.crashes]
        deliveries = self.deliveries_of(fresh, self._queue, asked_at)
        self._held.update(deliveries)
        try:
            # Before a fresh job can crash this worker, and have them delivered yet again.
            if self._orphans:
                self._move_to_table()
                self.come_back_in(0)
        finally:
            self._buffer.add(deliveries)
        self._buffer.report(self._feed, asked_at, quiet=len(claims) < room, empty=not claims)
