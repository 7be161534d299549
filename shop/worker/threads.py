"""The threads that run jobs."""

import threading
import time
from contextlib import suppress

from dramatiq.threading import raise_thread_exception

from shop.errors import CutShort
from shop.host.runtime import Runtime
from shop.jobs.delivery import Delivery
from shop.middleware.chain import Chain
from shop.middleware.retries import not_attempted
from shop.worker.buffer import JobBuffer


class JobThread(threading.Thread):
    def __init__(self, runtime: Runtime, buffer: JobBuffer, chain: Chain) -> None:
        super().__init__(name="shop-job", daemon=True)
        self.current: Delivery | None = None
        self._runtime = runtime
        self._buffer = buffer
        self.chain = chain

    def run(self) -> None:
        self._runtime.host_middleware.boot_thread()
        with suppress(CutShort):
            self._run_jobs()
        self._runtime.host_middleware.notify("before_worker_thread_shutdown", self)

    def _run_jobs(self) -> None:
        while (delivery := self._buffer.take()) is not None:
            self.current = delivery
            try:
                outcome = self.chain.attempt(delivery)
            except CutShort:
                raise
            except BaseException as error:
                outcome = not_attempted(delivery, error)
            self.current = delivery.error = None
            # A job that was given up as blocked has its outcome already.
            if not delivery.ended_at:
                delivery.end(outcome)
            # An idle thread must not keep its last job's arguments.
            del delivery, outcome

    def interrupt(self) -> None:
        """End this thread, so that its job rolls back. A blocked call cannot be interrupted."""
        assert self.ident
        raise_thread_exception(self.ident, CutShort)

    def blocked_job(self) -> Delivery | None:
        """Its job, if that is still there well after it was interrupted, as on a dead socket."""
        delivery = self.current
        job = delivery and delivery.job
        if not (delivery and job and (limit := job.declared.seconds_allowed)):
            return None
        grace = min(60, max(5, limit / 2))
        return delivery if time.monotonic() > delivery.started_at + limit + grace else None
