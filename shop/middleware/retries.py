"""A job that has raised, snoozed or been cut short goes back to the queue, while it may."""

import logging
from functools import partial
from typing import Any

from dramatiq import Middleware

from shop.brokers.claims import MAX_CUTS
from shop.brokers.sql.table import AFRESH
from shop.errors import HoldBack, RetryLater, Snooze, Unavailable, summary_of
from shop.host.runtime import Runtime
from shop.host.scope import in_job_context
from shop.host.time_limits import TimeLimitReached
from shop.jobs.delivery import Delivery
from shop.jobs.outcomes import Outcome, retry
from shop.jobs.reading import AllowedJob
from shop.jobs.reasons import CUT_REASON, GENERIC_REASON, full_exception, shown_reason
from shop.jobs.retry_policy import RetryPolicy
from shop.middleware.dead_letters import (
    announce_failure,
    failed_with_no_error,
    is_unreadable,
    log_details,
)
from shop.middleware.records import cancelled
from shop.records.cancelling import CANCELLED_REASON
from shop.records.stored_tracker import StoredTracker

log = logging.getLogger("shop.worker")

_AFTER_AN_OUTAGE = 1.0
# For a job that no retry policy could be asked about.
_MOST_FALSE_STARTS = 4
# By then the process that could not interrupt a job has ended, and the job with it.
_UNTIL_EXIT = 3.0


class Retries(Middleware):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._config = runtime.config

    def after_process_message(
        self,
        broker: Any,
        message: Any,
        *,
        result: Any = None,
        exception: BaseException | None = None,
    ) -> None:
        if exception is not None and not message.decision:
            message.decision = self._retry_after(message, exception)
            message.failed = message.decision is None

    def _retry_after(self, delivery: Delivery, error: BaseException) -> Outcome | None:
        """None if no attempt is left."""
        job, tracker = delivery.job, delivery.tracker
        if is_unreadable(delivery, error):
            return None
        if not (job and tracker):
            return not_attempted(delivery, error)
        if isinstance(error, Unavailable) and not delivery.called_at:
            return retry(_AFTER_AN_OUTAGE)
        choices = (
            job.declared.retry_delays,
            delivery.queue.retry_delays,
            self._config.retry_delays,
        )
        policy = RetryPolicy(next(e for e in choices if e is not None), job.declared.retry_for)
        if isinstance(error, Snooze):
            return _snoozed(delivery, tracker, policy, error)
        if (wait := policy.seconds_after_an_outage(error, tracker.seconds_trying())) is not None:
            log.warning(
                "Job %s met an outage of the database. It goes on in %.0f s.", delivery, wait
            )
            entry = tracker.entry("met an outage", exception=full_exception(error))
            return retry(wait, entry, has_record=1)
        changes = _reset_counts_if_further(delivery)
        count = delivery.claim.attempts + 1
        wait = policy.seconds_after(count, error, tracker.seconds_trying())
        if wait is None or not _is_worth_a_retry(self._runtime, job, error):
            return None
        if tracker.is_asked_to_stop():
            return cancelled(delivery, CANCELLED_REASON)
        text = "Job %s failed at attempt %d: %s. Retrying in %.1f s."
        log.warning(
            text, delivery, count, summary_of(error), wait, **log_details(self._config, error)
        )
        entry = tracker.entry_of_failure("failed", shown_reason(error), full_exception(error))
        if delivery.claim.origin and not delivery.claim.is_replay and job.declared.describe:
            # No `send` wrote the row of a job from a broker, and the search needs this.
            changes["description"] = job.description
        return retry(wait, entry, **changes | {"attempts": count})


def _is_worth_a_retry(runtime: Runtime, job: AllowedJob, error: BaseException) -> bool:
    if not job.declared.retry_on or isinstance(error, RetryLater | TimeLimitReached):
        return True
    try:
        return bool(in_job_context(runtime, partial(job.declared.retry_on, error)))
    except Exception as fault:
        log.error("The retry_on of job %s failed, so it is retried: %s", job, summary_of(fault))
        return True


def _snoozed(
    delivery: Delivery, tracker: StoredTracker, policy: RetryPolicy, snooze: Snooze
) -> Outcome | None:
    if (wait := policy.seconds_to_snooze(snooze, tracker.seconds_trying())) is None:
        return None
    if tracker.is_asked_to_stop():
        return cancelled(delivery, CANCELLED_REASON)
    if snooze.whole_actor or snooze.whole_key:
        log.warning(
            "Job %s snoozes for %g s, and holds back other jobs of its actor.", delivery, wait
        )
    else:
        log.info("Job %s snoozes for %g s.", delivery, wait)
    return retry(
        0 if isinstance(snooze, HoldBack) and snooze.whole_actor else wait,
        tracker.entry("snoozed"),
        has_record=1,
    )


def _reset_counts_if_further(delivery: Delivery) -> dict[str, Any]:
    """Gives the changes to the job's row. One whose cursor has moved starts its counts afresh."""
    if delivery.tracker and delivery.tracker.starts_afresh:
        delivery.tracker.count_afresh()
        return {**AFRESH}
    return {"has_record": 1}


def cut_short(delivery: Delivery, is_still_running: bool, counts: bool = True) -> Outcome:
    """For a job that its worker could wait for no longer. That is no attempt and no crash.

    A cut that another job has caused does not count. That job's own attempts bound those.
    """
    changes = _reset_counts_if_further(delivery)
    cuts = delivery.claim.cuts + counts
    if cuts >= MAX_CUTS:
        announce_failure(delivery, f"was cut short {cuts} times, and has failed")
        return failed_with_no_error(delivery, CUT_REASON)
    log.warning("Job %s was cut short, and will run again.", delivery)
    changes["cuts"] = cuts
    # A thread that still runs may have its record locked.
    if is_still_running:
        return retry(_UNTIL_EXIT, **changes)
    entry = delivery.tracker.entry_of_failure("cut short", None, None) if delivery.tracker else None
    return retry(None, entry, **changes)


def not_attempted(delivery: Delivery, cause: BaseException | str) -> Outcome:
    """For a job that could not even be attempted. It is neither dropped nor looped."""
    if not isinstance(cause, str):
        log.error("Job %s could not be handled: %s", delivery, summary_of(cause))
    attempts = delivery.claim.attempts + 1
    if attempts < _MOST_FALSE_STARTS:
        return retry(30, attempts=attempts, has_record=1)
    return failed_with_no_error(delivery, cause if isinstance(cause, str) else GENERIC_REASON)
