"""Settling a batch of failed jobs in a thread of its own.

A failed table that is locked must not stop the renewal of other jobs' leases.
"""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from shop.brokers.sql.table import renew_leases
from shop.db.deadlines import BACKGROUND_TIMEOUT, server_timeout
from shop.errors import Unavailable
from shop.host.runtime import Runtime
from shop.jobs.delivery import Delivery
from shop.worker.settling import settle
from shop.worker.source import PAUSE_AFTER_FAILURE, SILENCE


class FailedJobWriter:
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
