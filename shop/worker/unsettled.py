"""The jobs that have ended, until their outcomes are written.

Failed jobs are written by a thread of their own, and a job whose batch is locked is put off.
So neither a locked table nor a locked batch stops the renewal of other jobs' leases.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from shop.brokers.sql.table import renew_leases
from shop.db.deadlines import BACKGROUND_TIMEOUT, server_timeout
from shop.errors import Unavailable
from shop.host.runtime import Runtime
from shop.jobs.delivery import Delivery
from shop.worker.buffer import JobBuffer
from shop.worker.settling import settle
from shop.worker.source import PAUSE_AFTER_FAILURE, POLL, SILENCE

log = logging.getLogger("shop.worker")

_FAILURES_AT_ONCE = 100
_BATCH_IS_BUSY_FOR = 0.01


class Unsettled:
    def __init__(
        self,
        runtime: Runtime,
        buffer: JobBuffer,
        when_written: Callable[[Sequence[Delivery]], None],
        wake: Callable[[], None],
    ) -> None:
        self._runtime = runtime
        self._buffer = buffer
        self._when_written = when_written
        self._wake = wake
        self._others: list[Delivery] = []
        self._failures: list[Delivery] = []
        self._writer: _FailureWriter | None = None
        # Those whose batch another transaction has locked, and since when.
        self._put_off: dict[Delivery, float] = {}
        self._next_try_at = self._next_warning_at = 0.0

    def __iter__(self) -> Iterator[Delivery]:
        """Those whose leases the source must renew."""
        return iter({*self._others, *self._failures, *self._put_off})

    def add(self, delivery: Delivery) -> None:
        (self._failures if delivery.outcome.failure else self._others).append(delivery)

    def write(self) -> float:
        """All but the failed jobs. Gives the seconds within which to call it again."""
        if self._put_off and time.monotonic() >= self._next_try_at:
            self._try_again()
        if self._others:
            later = settle(self._runtime, self._runtime.worker_database, self._others)
            tried, self._others = self._others, []
            self._note_written(tried, later)
        return self._next_try_at - time.monotonic() if self._put_off else math.inf

    def write_failures(self) -> None:
        if (writer := self._writer) and writer.is_over():
            self._writer = None
            self._note_written(writer.deliveries, writer.put_off)
        if self._writer is None and (some := self._failures[:_FAILURES_AT_ONCE]):
            self._writer = _FailureWriter(self._runtime, some, self._wake)
            del self._failures[:_FAILURES_AT_ONCE]

    def _try_again(self) -> None:
        moment = time.monotonic()
        waited = moment - min(self._put_off.values())
        if waited > SILENCE and moment >= self._next_warning_at:
            self._next_warning_at = moment + 60
            log.warning(
                "%d ended job(s) wait to be written, as an open transaction locks their batch.",
                len(self._put_off),
            )
        self._next_try_at = moment + min(POLL, max(_BATCH_IS_BUSY_FOR, waited / 10))
        in_hand = {*self._others, *self._failures}
        in_hand.update(self._writer.deliveries if self._writer else ())
        for each in self._put_off.keys() - in_hand:
            self.add(each)

    def _note_written(self, tried: Sequence[Delivery], later: Sequence[Delivery]) -> None:
        written = list(set(tried).difference(later))
        if later or self._put_off:
            self._put_off = dict.fromkeys(later, time.monotonic()) | self._put_off
            for each in written:
                self._put_off.pop(each, None)
            self._buffer.note_put_off(list(self._put_off))
        self._when_written(written)


class _FailureWriter:
    def __init__(
        self, runtime: Runtime, deliveries: Sequence[Delivery], when_over: Callable[[], None]
    ) -> None:
        self.deliveries = deliveries
        # Those that it has left unwritten, as their batch is locked.
        self.put_off: list[Delivery] = []
        self._runtime = runtime
        self._database = runtime.worker_database
        self._began = time.monotonic()
        self._error: Exception | None = None
        self._over = False
        threading.Thread(target=self._persist, args=[when_over], daemon=True).start()

    def is_over(self) -> bool:
        """Raises whatever is holding it up."""
        if not self._over and self._error is not None:
            raise self._error
        if not self._over and time.monotonic() - self._began > SILENCE:
            raise Unavailable("The table of failed jobs is locked or silent.")
        return self._over

    def _persist(self, when_over: Callable[[], None]) -> None:
        server_timeout.set(BACKGROUND_TIMEOUT)
        while True:
            try:
                self.put_off = settle(self._runtime, self._database, self.deliveries)
                break
            except Exception as error:
                self._error = error
            with suppress(Exception):
                renew_leases(self._database, [(e.queue, e.claim) for e in self.deliveries])
            time.sleep(PAUSE_AFTER_FAILURE)
        self._over = True
        when_over()
