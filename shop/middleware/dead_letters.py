"""A job that gets no further attempt becomes a failed job, whatever the cause."""

import logging
from typing import Any

from dramatiq import Middleware

from shop.brokers.claims import MAX_CRASHES
from shop.brokers.codec import SMALL_BYTES, actor_named_in
from shop.config import Config
from shop.errors import RetryLater, Snooze, Unreadable, UserFacingError, summary_of
from shop.host import sentry
from shop.host.functions import dotted_path
from shop.host.runtime import Runtime
from shop.jobs.delivery import Delivery
from shop.jobs.outcomes import FAILED, Failure, Outcome
from shop.jobs.reading import AllowedJob
from shop.jobs.reasons import (
    KILLED_REASON,
    full_exception,
    shown_reason,
    unreadable_reason,
)

log = logging.getLogger("shop.worker")


class SnoozedTooLong(UserFacingError):
    def __init__(self) -> None:
        super().__init__(
            "The job was still snoozing after its retry_for, or after a day with none."
        )


class DeadLetters(Middleware):
    def __init__(self, runtime: Runtime) -> None:
        self._config = runtime.config

    def before_process_message(self, broker: Any, message: Any) -> None:
        crashes, is_large = message.claim.crashes, len(message.claim.body) > SMALL_BYTES
        # Reading it may be what kills. So a convicted job is read only if it is small, and once.
        if crashes > MAX_CRASHES or (crashes == MAX_CRASHES and is_large):
            message.decision = crashed_too_often(message)

    def after_process_message(
        self,
        broker: Any,
        message: Any,
        *,
        result: Any = None,
        exception: BaseException | None = None,
    ) -> None:
        if message.failed and exception is not None:
            message.decision = self._failure_for(message, exception)

    def _failure_for(self, delivery: Delivery, error: BaseException) -> Outcome:
        job, tracker = delivery.job, delivery.tracker
        if job is None or is_unreadable(delivery, error):
            # As text, which the log would otherwise withhold. It never quotes an argument.
            announce_failure(delivery, f"is unreadable, and has failed: {error}")
            return _unread(delivery, unreadable_reason(error), full_exception(error))
        if isinstance(error, Snooze):
            announce_failure(delivery, "has snoozed for too long, and has failed")
            error, error.__cause__ = SnoozedTooLong(), error
        else:
            facts = (delivery, delivery.claim.attempts + 1, summary_of(error))
            text = "Job %s failed for good at attempt %d: %s"
            log.error(text, *facts, **log_details(self._config, error))
            if isinstance(error, RetryLater):
                sentry.report(job, f"{job.actor} still asked for a retry at its last attempt.")
        failure = failure_of(job, error)
        entry = (
            tracker.entry_of_failure("failed", failure.reason, failure.exception)
            if tracker
            else None
        )
        return Outcome(FAILED, entry, failure)


def is_unreadable(delivery: Delivery, error: BaseException) -> bool:
    """Not if the actor itself has raised that."""
    return isinstance(error, Unreadable) and not (delivery.job and delivery.job.call)


def log_details(config: Config, error: BaseException) -> dict[str, Any]:
    return {"exc_info": error if config.logs_whole_exceptions else None, "extra": sentry.REPORTED}


def crashed_too_often(delivery: Delivery) -> Outcome:
    announce_failure(delivery, "keeps killing its worker, and has failed")
    return failed_with_no_error(delivery, KILLED_REASON)


def failed_with_no_error(delivery: Delivery, reason: str, details: str = "") -> Outcome:
    if delivery.job:
        return Outcome(FAILED, failure=failure_of(delivery.job, None, reason))
    return _unread(delivery, reason, details)


def _unread(delivery: Delivery, reason: str, details: str) -> Outcome:
    actor = actor_named_in(delivery.claim.body)
    return Outcome(FAILED, failure=Failure(delivery.queue.name, actor, actor, reason, details))


def announce_failure(delivery: Delivery, what_happened: str) -> None:
    log.error("Job %s %s.", delivery, what_happened, extra=sentry.REPORTED)
    sentry.report(delivery.job, f"A job of {actor_named_in(delivery.claim.body)} {what_happened}.")


def failure_of(job: AllowedJob, error: BaseException | None, reason: str = "") -> Failure:
    return Failure(
        job.queue,
        job.actor,
        description=job.description,
        reason=reason if error is None else shown_reason(error),
        exception="" if error is None else full_exception(error),
        kind=type(error).__name__,
        subject=job.subject,
        error=None if error is None else dotted_path(type(error)),
    )
