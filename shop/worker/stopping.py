"""Why a worker stops, and how it lets its running jobs end."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence

from shop.host import sentry
from shop.host.event_loop import run_that_blocks_the_loop
from shop.host.time_limits import TimeLimitReached
from shop.jobs.delivery import Delivery
from shop.middleware.retries import cut_short
from shop.worker.buffer import JobBuffer
from shop.worker.threads import JobThread
from shop.worker.trials import Trials

log = logging.getLogger("shop.worker")

# How long a worker that has only outcomes left to write waits for an outage to end.
OUTAGE_WAIT = 30.0
_WAIT_AFTER_A_CUT = 5.0
_TIME_TO_ROLL_BACK = 1.0
_REPORT_EVERY = 60.0
# For the other jobs, once one is blocked. They may be waiting for a lock that it holds.
WAIT_BESIDE_A_BLOCKED_JOB = 20.0


class Stop:
    """The first reason stands. Any thread may give one."""

    def __init__(self, buffer: JobBuffer, timeout: float | None) -> None:
        self.reason: str | None = None
        self.exit_code = 0
        # At a mere limit, a scheduler goes on starting tasks while one of them still runs.
        self.is_at_a_limit = True
        # A signal has stopped it, so no other worker is to be expected.
        self.is_for_good = False
        self.cut_at = math.inf
        self.changed = threading.Event()
        self._buffer = buffer
        self._timeout = math.inf if timeout is None else timeout

    def at_a_limit(self, reason: str) -> None:
        self.reason = self.reason or reason
        self._buffer.close()
        self.changed.set()

    def by_itself(self, reason: str, exit_code: int = 0) -> None:
        self.is_at_a_limit = False
        self.exit_code = self.exit_code or exit_code
        self.at_a_limit(reason)

    def on_request(self, reason: str, within: float = math.inf, for_good: bool = True) -> None:
        """Takes no lock: in a signal's handler, the interrupted code could be holding it."""
        self.is_at_a_limit = False
        self.is_for_good |= for_good
        self.cut_at = min(self.cut_at, time.monotonic() + min(self._timeout, within))
        self.reason = self.reason or reason
        self._buffer.closed = True


class Drain:
    """The sources go on renewing leases and settling meanwhile."""

    def __init__(
        self,
        stop: Stop,
        buffer: JobBuffer,
        threads: Sequence[JobThread],
        trials: Trials,
        running_tasks: Callable[[], list[str]],
    ) -> None:
        self._stop = stop
        self._buffer = buffer
        self._threads = threads
        self._trials = trials
        self._running_tasks = running_tasks

    def run(self) -> None:
        self._buffer.close()
        # A thread may have taken a job just before that, and not show it yet.
        for thread in self._threads:
            if not thread.current:
                thread.join(0.05)
        self._wait_for_work()
        is_asked_to_cut = time.monotonic() >= self._stop.cut_at
        blocked = self._blocked_threads()
        if is_asked_to_cut or blocked:
            others = [each for each in self._threads if each not in blocked]
            self._cut_short(others, counts=not blocked)
        # Last of all, so that a retry cannot start while this process still runs the job.
        for thread in blocked:
            if (delivery := thread.current) and delivery.job and not delivery.ended_at:
                error = TimeLimitReached(delivery.job.declared.seconds_allowed is None)
                sentry.report(delivery.job, error)
                delivery.end(thread.chain.give_up(delivery, error))
                self._stop.exit_code = 1
        self._wait_for_outcomes()

    def _wait_for_work(self) -> None:
        report_at, level, give_up_at = time.monotonic() + 1, logging.INFO, math.inf
        while awaited := self._awaited():
            if time.monotonic() >= min(self._stop.cut_at, give_up_at):
                return
            if time.monotonic() >= report_at:
                log.log(
                    level, "Stopping, as %s. Waiting for %s.", self._stop.reason, ", ".join(awaited)
                )
                report_at, level = time.monotonic() + _REPORT_EVERY, logging.WARNING
            for thread in self._threads:
                thread.heed_the_default_limit()
                if thread.blocked_job():
                    give_up_at = min(give_up_at, time.monotonic() + WAIT_BESIDE_A_BLOCKED_JOB)
            self._pause()

    def _blocked_threads(self) -> list[JobThread]:
        """If one async job blocks the event loop, it is to blame, and not those that wait."""
        blocked = [each for each in self._threads if each.blocked_job()]
        if not any(map(_awaits_the_loop, blocked)) or not (run := run_that_blocks_the_loop()):
            return blocked
        return [
            each
            for each in self._threads
            if (each.current and each.current.job is run.job)
            or (each in blocked and not _awaits_the_loop(each))
        ]

    def _awaited(self) -> list[str]:
        awaited = [f"the task {name}" for name in self._running_tasks()]
        jobs = [each.current for each in self._threads if not each.blocked_job()]
        for job in filter(None, [*jobs, *self._trials.suspects()]):
            seconds = time.monotonic() - job.started_at if job.started_at else 0
            awaited.append(f"job {job} ({seconds:.0f} s so far)")
        return awaited

    def _cut_short(self, threads: Sequence[JobThread], counts: bool) -> None:
        self._trials.cut_short()
        running: dict[JobThread, Delivery] = {}
        for thread in threads:
            if delivery := thread.current:
                running[thread] = delivery
                thread.interrupt()
        give_up_at = time.monotonic() + _TIME_TO_ROLL_BACK
        for thread, delivery in running.items():
            thread.join(max(0, give_up_at - time.monotonic()))
            # One that ended just then has its outcome, and may not have got to report it.
            delivery.end(
                delivery.outcome
                if delivery.ended_at
                else cut_short(delivery, thread.is_alive(), counts)
            )

    def _wait_for_outcomes(self) -> None:
        began = time.monotonic()
        while self._buffer.held:
            after_a_cut = max(began, self._stop.cut_at) + _WAIT_AFTER_A_CUT
            if time.monotonic() > min(began + OUTAGE_WAIT, after_a_cut):
                log.error(
                    "%d outcome(s) could not be written. Those jobs will come back.",
                    self._buffer.held,
                )
                self._stop.exit_code = 1
                return
            self._pause()

    def _pause(self) -> None:
        self._stop.changed.wait(0.05)
        self._stop.changed.clear()


def _awaits_the_loop(thread: JobThread) -> bool:
    delivery = thread.current
    return bool(delivery and delivery.interrupter and delivery.interrupter.cancel)
