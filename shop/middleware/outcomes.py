"""What becomes of an attempt, for each way in which it can end.

Each function gives the outcome, and leaves on the delivery what is to be written with it.
"""

import logging
from contextlib import suppress
from typing import Any

from shop.brokers.claims import MAX_CUTS, Outgoing
from shop.brokers.codec import actor_named_in, new_id, readdressed
from shop.brokers.sql.table import AFRESH
from shop.errors import (
    Cancelled,
    HandedBack,
    Hold,
    InvalidJob,
    RetryLater,
    Snooze,
    Unreadable,
    UserFacingError,
    summary_of,
)
from shop.failed import failures
from shop.failed.store import CUT_REASON, KILLED_REASON, UNREADABLE_PREFIX, Failure
from shop.host import registry, sentry
from shop.host.runtime import Runtime
from shop.jobs.delivery import CANCELLED, DONE, Delivery, Outcome, Retry
from shop.jobs.reasons import GENERIC_REASON, full_exception, shown_reason
from shop.middleware.retries import RetryPolicy
from shop.records import store
from shop.records.cancelling import CANCELLED_REASON

log = logging.getLogger("shop.worker")

# For a job that no retry policy could be asked about.
_MOST_FALSE_STARTS = 4
# By then the process that could not interrupt a job has ended, and the job with it.
_UNTIL_EXIT = 3.0
_HAS_RECORD = {"has_record": 1}


class SnoozedTooLong(UserFacingError):
    def __init__(self) -> None:
        super().__init__(
            "The job was still snoozing after its retry_for, or after a day with none."
        )


def after_return(delivery: Delivery, result: object) -> Outcome:
    assert delivery.job and delivery.tracker
    if delivery.tracker.interruption:
        return _interrupted(delivery)
    _note_end(delivery, store.DONE, result)
    return DONE


def after_error(runtime: Runtime, delivery: Delivery, error: BaseException) -> Outcome:
    job, tracker = delivery.job, delivery.tracker
    assert job and tracker
    if tracker.interruption:
        return _interrupted(delivery)
    choices = (job.declared.retry_delays, delivery.queue.retry_delays, runtime.config.retry_delays)
    waits = next(each for each in choices if each is not None)
    policy = RetryPolicy(waits, job.declared.retry_for)
    if isinstance(error, Snooze):
        return _snoozed(delivery, error, policy.seconds_to_snooze(error, tracker.seconds_trying()))
    if (wait := policy.seconds_after_an_outage(error, tracker.seconds_trying())) is not None:
        log.warning("Job %s met an outage of the database. It goes on in %.0f s.", delivery, wait)
        delivery.entry = tracker.entry("met an outage", exception=full_exception(error))
        return Retry(wait, _HAS_RECORD)
    changes = _reset_counts_if_further(delivery)
    count = delivery.claim.attempts + 1
    wait = policy.seconds_after(count, error, tracker.seconds_trying())
    facts = (delivery, count, summary_of(error))
    details: dict[str, Any] = {
        "exc_info": error if runtime.config.logs_whole_exceptions else None,
        "extra": sentry.REPORTED,
    }
    if wait is None:
        log.error("Job %s failed for good at attempt %d: %s", *facts, **details)
        if isinstance(error, RetryLater):
            sentry.report(job, f"{job.actor} still asked for a retry at its last attempt.")
        return _failed(delivery, failures.failure_of(job, error))
    if tracker.is_asked_to_stop():
        return cancelled(delivery, CANCELLED_REASON)
    log.warning("Job %s failed at attempt %d: %s. Retrying in %.1f s.", *facts, wait, **details)
    delivery.entry = tracker.entry_of_failure("failed", shown_reason(error), full_exception(error))
    return Retry(wait, changes | {"attempts": count})


def _reset_counts_if_further(delivery: Delivery) -> dict[str, Any]:
    """Gives the changes to the job's row. One whose cursor has moved starts its counts afresh."""
    if delivery.tracker and delivery.tracker.starts_afresh:
        delivery.tracker.count_afresh()
        return {**AFRESH}
    return {**_HAS_RECORD}


def _snoozed(delivery: Delivery, snooze: Snooze, wait: float | None) -> Outcome:
    assert delivery.job and delivery.tracker
    if snooze.whole_actor:
        delivery.hold_for = snooze.seconds if wait is None else wait
    if wait is None:
        _announce_failure(delivery, "has snoozed for too long, and has failed")
        error = SnoozedTooLong()
        error.__cause__ = snooze
        return _failed(delivery, failures.failure_of(delivery.job, error))
    if delivery.tracker.is_asked_to_stop():
        return cancelled(delivery, CANCELLED_REASON)
    others = ", and holds back its actor's other jobs" if snooze.whole_actor else ""
    log.log(
        logging.WARNING if others else logging.INFO,
        "Job %s snoozes for %g s%s.",
        delivery,
        wait,
        others,
    )
    delivery.entry = delivery.tracker.entry("snoozed")
    return Retry(0 if isinstance(snooze, Hold) else wait, _HAS_RECORD)


def _interrupted(delivery: Delivery) -> Outcome:
    assert delivery.tracker
    if delivery.tracker.interruption is Cancelled:
        return cancelled(delivery, CANCELLED_REASON)
    if delivery.tracker.interruption is HandedBack:
        log.info("Job %s is handed back at its checkpoint.", delivery)
        delivery.entry = delivery.tracker.entry("handed back")
    # If its row is still ours, a second copy from a broker has the record. It is read next time.
    return Retry(None, _HAS_RECORD)


def cancelled(delivery: Delivery, reason: str) -> Outcome:
    log.info("Job %s is cancelled: %s", delivery, reason)
    _note_end(delivery, store.CANCELLED, reason=reason)
    return CANCELLED


def _note_end(
    delivery: Delivery, state: str, result: object = None, reason: str | None = None
) -> None:
    assert delivery.job and delivery.tracker
    if entry := delivery.tracker.last_entry(delivery.job, state, result, reason):
        claim = delivery.claim
        entry.may_come_again = delivery.tracker.has_a_cursor and claim.origin is not None
        delivery.entry = entry


def cut_short(delivery: Delivery, is_still_running: bool) -> Outcome:
    """For a job that its worker could wait for no longer. That is no attempt and no crash."""
    changes = _reset_counts_if_further(delivery)
    cuts = delivery.claim.cuts + 1
    if cuts >= MAX_CUTS:
        _announce_failure(delivery, f"was cut short {cuts} times, and has failed")
        return _failed_with_no_error(delivery, CUT_REASON)
    log.warning("Job %s was cut short, and will run again.", delivery)
    # A thread that still runs may have its record locked.
    if delivery.tracker and not is_still_running:
        delivery.entry = delivery.tracker.entry_of_failure("cut short", None, None)
    return Retry(_UNTIL_EXIT if is_still_running else None, changes | {"cuts": cuts})


def crashed_too_often(delivery: Delivery) -> Failure:
    _announce_failure(delivery, "keeps killing its worker, and has failed")
    return _failed_with_no_error(delivery, KILLED_REASON)


def not_attempted(delivery: Delivery, reason: str = GENERIC_REASON) -> Outcome:
    """For a job that could not even be attempted. It is neither dropped nor looped."""
    attempts = delivery.claim.attempts + 1
    if attempts < _MOST_FALSE_STARTS:
        return Retry(30, {"attempts": attempts, **_HAS_RECORD})
    return _failed_with_no_error(delivery, reason)


def unreadable(delivery: Delivery, error: Unreadable) -> Failure:
    # As text, which the log would otherwise withhold. This one never quotes an argument.
    _announce_failure(delivery, f"is unreadable, and has failed: {error}")
    return failures.unreadable(delivery.queue.name, delivery.claim.body, error)


def _announce_failure(delivery: Delivery, what_happened: str) -> None:
    log.error("Job %s %s.", delivery, what_happened, extra=sentry.REPORTED)
    sentry.report(delivery.job, f"A job of {actor_named_in(delivery.claim.body)} {what_happened}.")


def _failed_with_no_error(delivery: Delivery, reason: str) -> Failure:
    if delivery.job:
        return failures.failure_of(delivery.job, None, reason)
    actor = actor_named_in(delivery.claim.body)
    return Failure(delivery.queue.name, actor, actor, reason)


def _failed(delivery: Delivery, failure: Failure) -> Failure:
    if delivery.tracker:
        delivery.entry = delivery.tracker.entry_of_failure(
            "failed", failure.reason, failure.exception
        )
    return failure


def add_follow_up(runtime: Runtime, delivery: Delivery) -> None:
    """The `on_failure` job of one that has failed for good, whatever the cause."""
    failure = delivery.outcome
    if not isinstance(failure, Failure) or failure.reason.startswith(UNREADABLE_PREFIX):
        return
    known = registry.actors.named(failure.actor)
    if not known or runtime.modules.refusal(failure.actor, known.python_module):
        return
    if handler := known.value.on_failure:
        job_id = new_id()
        with suppress(Unreadable, InvalidJob):
            body = readdressed(delivery.claim.body, handler.queue_name, handler.actor_name, job_id)
            job = Outgoing(job_id, body, actor=handler.actor_name)
            delivery.follow_up = (runtime.queues.named(handler.queue_name), job)
