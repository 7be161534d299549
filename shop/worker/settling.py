"""Writing outcomes to the table: the same code whichever broker a job came from."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from sqlalchemy import Connection

from shop.brokers.claims import Claim
from shop.brokers.dsn import Queue
from shop.brokers.sql import table
from shop.db.database import Database
from shop.failed.reasons import announce_set_aside
from shop.failed.store import Failure, set_aside
from shop.jobs.runtime import Runtime
from shop.middleware.delivery import DONE, Delivery, Released, Retry
from shop.worker.source import PAUSE_AFTER_FAILURE, SHORT_LOCK_WAIT, SILENCE

log = logging.getLogger("shop.worker")


def write_outcomes(connection: Connection, deliveries: Sequence[Delivery]) -> None:
    done, unstarted, written = [], [], 0
    for delivery in deliveries:
        outcome = delivery.outcome
        if outcome is DONE:
            done.append(delivery.claim)
        elif isinstance(outcome, Released):
            unstarted.append(delivery.claim)
        elif isinstance(outcome, Retry):
            written += table.reschedule(connection, delivery.claim, *outcome)
    written += table.finish(connection, done) + table.release(connection, unstarted)
    _warn_of_lost_leases(len(deliveries) - written)


def renew_leases(database: Database, deliveries: Iterable[Delivery]) -> None:
    by_queue: dict[Queue, list[Claim]] = {}
    for delivery in deliveries:
        by_queue.setdefault(delivery.queue, []).append(delivery.claim)

    def renew_all(connection: Connection) -> None:
        for queue, claims in by_queue.items():
            table.renew(connection, claims, queue.terms)

    if by_queue:
        database.atomically(renew_all, SHORT_LOCK_WAIT)


class FailedJobWriter:
    """One batch on its way to the failed table.

    It has a thread of its own, since a locked or silent failed table must not stop
    the renewal of other jobs' leases. It keeps its own batch's leases meanwhile.
    """

    def __init__(
        self, runtime: Runtime, deliveries: Sequence[Delivery], when_over: Callable[[], None]
    ) -> None:
        self.deliveries = deliveries
        self._runtime = runtime
        self._began = time.monotonic()
        self._error: Exception | None = None
        self._over = False
        threading.Thread(target=self._persist, args=[when_over], daemon=True).start()

    def is_over(self) -> bool:
        """Raises whatever is holding it up."""
        if not self._over and self._error is not None:
            raise self._error
        if not self._over and time.monotonic() - self._began > SILENCE:
            raise TimeoutError
        return self._over

    def _persist(self, when_over: Callable[[], None]) -> None:
        while not self._over:
            try:
                _write_failures(self._runtime, self.deliveries)
                self._over = True
            except Exception as error:
                self._error = error
                with suppress(Exception):
                    renew_leases(self._runtime.database, self.deliveries)
                time.sleep(PAUSE_AFTER_FAILURE)
        when_over()


def _write_failures(runtime: Runtime, deliveries: Sequence[Delivery]) -> None:
    failures = {
        each.claim: each.outcome for each in deliveries if isinstance(each.outcome, Failure)
    }
    moved = runtime.database.atomically(
        lambda connection: set_aside(
            connection,
            runtime.database,
            runtime.failure_database,
            list(failures.items()),
            deliveries[0].queue.terms,
        ),
        SHORT_LOCK_WAIT,
    )
    _warn_of_lost_leases(len(deliveries) - len(moved))
    for delivery in deliveries:
        if delivery.job and delivery.claim in moved:
            announce_set_aside(runtime, delivery.job, failures[delivery.claim].reason)


def _warn_of_lost_leases(count: int) -> None:
    if count:
        log.warning("This worker lost its lease on %d job(s), and leaves them to others.", count)
