"""The threads that run jobs."""

import math
import threading
import time
from contextlib import suppress

from dramatiq.threading import raise_thread_exception

from shop.brokers.dsn import HEAVY
from shop.errors import CutShort
from shop.host import time_limits
from shop.host.runtime import Runtime
from shop.host.time_limits import grace_after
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
        while (delivery := self._next_job()) is not None:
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
            if delivery.job:
                delivery.job.forget_arguments()
            # An idle thread must not keep its last job's body.
            del delivery, outcome

    def _next_job(self) -> Delivery | None:
        return self._buffer.take()

    def interrupt(self) -> None:
        """End this thread, so that its job rolls back. A blocked call cannot be interrupted."""
        assert self.ident
        raise_thread_exception(self.ident, CutShort)

    def heed_the_default_limit(self) -> None:
        """From the worker's main thread, so that a job pays for no timer."""
        delivery = self.current
        if delivery and delivery.job and delivery.job.declared.seconds_allowed is None:
            interrupter = delivery.interrupter
            if interrupter and not interrupter.has_fired and _overrun(delivery)[0] > 0:
                interrupter.fire()

    def blocked_job(self) -> Delivery | None:
        """Its job, if that is still there well after it was interrupted, as on a dead socket."""
        if delivery := self.current:
            seconds, limit = _overrun(delivery)
            return delivery if seconds > grace_after(limit) else None
        return None


def _overrun(delivery: Delivery) -> tuple[float, float]:
    """By how many seconds the job is past its limit, and that limit."""
    since, limit = delivery.started_at, delivery.job and delivery.job.declared.seconds_allowed
    if not limit:
        limit = math.inf if delivery.queue.name == HEAVY else time_limits.DEFAULT_LIMIT
        since = max(since, delivery.tracker.active_at if delivery.tracker else 0)
    return time.monotonic() - since - limit, limit
