"""Turns how a job ended into its outcome: done, another attempt, or the failed jobs."""

import logging
import random
from dataclasses import dataclass
from typing import Any

import dramatiq

from shop.errors import Postponed, RetryLater, UnrecoverableError, summary_of
from shop.failed.reasons import failure_of
from shop.jobs.runtime import Runtime
from shop.middleware.delivery import DONE, Delivery, Outcome, Retry

log = logging.getLogger("shop.worker")

JITTER = 0.1
# A `Retry-After` from somebody else's server cannot hide a job for longer.
_LONGEST_WAIT = 7 * 86400


@dataclass(frozen=True)
class RetryPolicy:
    waits: tuple[float, ...]

    def seconds_after(self, failures: int, error: BaseException) -> float | None:
        """The wait before the next attempt, or None when none is left."""
        if not 0 < failures <= len(self.waits) or isinstance(error, UnrecoverableError):
            return None
        if isinstance(error, RetryLater):
            return min(error.seconds, _LONGEST_WAIT)
        return self.waits[failures - 1] * random.uniform(1 - JITTER, 1 + JITTER)


class DeadLetters(dramatiq.Middleware):
    def __init__(self, runtime: Runtime) -> None:
        self._default_waits = runtime.config.retry_delays

    def after_process_message(
        self,
        broker: dramatiq.Broker,
        message: Any,
        *,
        result: Any = None,
        exception: BaseException | None = None,
    ) -> None:
        if message.error is not None:
            message.outcome = self.outcome_of(message, message.error)
        elif not message.failed:
            message.outcome = DONE

    def outcome_of(self, delivery: Delivery, error: BaseException) -> Outcome:
        assert delivery.job
        if isinstance(error, Postponed):
            return Retry(error.seconds)
        name, waits = delivery.queue.name, delivery.job.actor.retry_delays
        if waits is None:
            waits = delivery.queue.retry_delays
        if waits is None:
            waits = self._default_waits
        attempt = delivery.claim.attempts + 1
        wait = RetryPolicy(waits).seconds_after(attempt, error)
        details = (delivery, attempt, summary_of(error))
        if wait is None:
            log.error("Job %s failed for good at attempt %d: %s", *details)
            return failure_of(name, delivery.job, error)
        log.warning("Job %s failed at attempt %d: %s. Retrying in %.1f s.", *details, wait)
        return Retry(wait, {"attempts": attempt})
