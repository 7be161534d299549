"""Jobs that were held in two deaths. Each runs alone, so that a third death has one culprit."""

import logging
import time
from collections.abc import Sequence

from shop.brokers.sql import table
from shop.db.database import Database
from shop.middleware.delivery import RELEASED, Delivery, Outcome, Retry
from shop.worker.buffer import JobBuffer
from shop.worker.source import SHORT_LOCK_WAIT, Source

log = logging.getLogger("shop.worker")

# Nothing new starts while suspects wait for the running jobs to end. Past this many
# seconds they step back, so that mail does not wait for a long import.
_FIRST_WAIT = 5.0
_STEP_BACK = 30.0


class Suspects:
    def __init__(self, database: Database, buffer: JobBuffer, source: Source) -> None:
        self._database = database
        self._buffer = buffer
        self._source = source
        self._waiting: list[Delivery] = []
        self._running: Delivery | None = None
        self._waiting_since = 0.0
        self._longest_wait = _FIRST_WAIT

    def add(self, deliveries: Sequence[Delivery]) -> None:
        if deliveries:
            self._waiting += deliveries
            self._waiting_since = time.monotonic()
            self._buffer.exclusive = True
            self._source.come_back_in(0)

    def forget(self, settled: Sequence[Delivery]) -> None:
        if self._running and self._running in settled:
            self._running = None
            self._waiting_since = time.monotonic()

    def advance(self) -> None:
        if self._buffer.closed:
            self._let_go(RELEASED)
        elif self._waiting and self._running is None:
            if self._buffer.held == len(self._waiting):
                self._start_next()
            elif time.monotonic() - self._waiting_since > self._longest_wait:
                self._step_back()
        self._buffer.exclusive = bool(self._waiting or self._running)

    def _start_next(self) -> None:
        suspect = self._waiting[0]
        still_ours = self._database.atomically(
            lambda connection: table.mark_alone(connection, suspect.claim, suspect.queue.terms),
            SHORT_LOCK_WAIT,
        )
        log.warning("Job %s was held in two deaths of a worker, and now runs alone.", suspect)
        self._running = self._waiting.pop(0)
        self._longest_wait = _FIRST_WAIT
        suspect.start_by = time.monotonic() + 0.5 if still_ours else 0
        self._buffer.add([suspect])

    def _step_back(self) -> None:
        if not any(each.queue.per_worker and each.held for each in self._buffer.queues.values()):
            # Otherwise a queue of jobs that are all a little too long would starve them.
            self._longest_wait *= 2
        self._let_go(Retry(_STEP_BACK))

    def _let_go(self, outcome: Outcome) -> None:
        while self._waiting:
            suspect = self._waiting.pop()
            suspect.outcome = outcome
            self._source.report(suspect)
