"""One attempt at a claimed job: check it, run it, and decide its outcome."""

import logging
from contextlib import suppress

from shop.brokers.claims import MAX_CRASHES, MAX_CUTS
from shop.brokers.codec import SMALL_BYTES, actor_named_in
from shop.errors import HandedBack, Postponed, Unreadable, summary_of
from shop.failed.reasons import failure_of, unreadable
from shop.failed.store import CUT_REASON, GENERIC_REASON, KILLED_REASON, Failure
from shop.jobs.allow_list import read_job
from shop.jobs.job import Run
from shop.jobs.runner import check_arguments, run_job
from shop.jobs.runtime import Runtime
from shop.jobs.sending import lane_columns
from shop.middleware.delivery import DONE, Delivery, Outcome, Retry
from shop.middleware.retries import RetryPolicy

log = logging.getLogger("shop.worker")

# For a job that no retry policy could be asked about.
_UNDECIDED_ATTEMPTS = 4
# By then the process that could not interrupt a job has ended, and the job with it.
_UNTIL_EXIT = 3.0


def attempt(runtime: Runtime, delivery: Delivery, reset: bool = True) -> Outcome:
    claim = delivery.claim
    if claim.crashes >= MAX_CRASHES:
        log.error("Job %s keeps killing its worker, and has failed.", delivery)
        return _failure_of_killer(runtime, delivery)
    try:
        job = delivery.job = read_job(runtime, delivery.queue, claim.body, claim.attempts + 1)
    except Unreadable as error:
        return _unreadable(delivery, error)
    # A job that was queued before its actor had limits must not pass them.
    is_in_the_wrong_lane = claim.lane != job.actor and job.declared.flow_in(runtime) is not None
    try:
        if is_in_the_wrong_lane:
            return Retry(None, lane_columns(runtime, job))
        run = Run(
            job,
            in_worker=True,
            replayed=claim.is_replay,
            queued_at=claim.queued_at,
            calls_reset_hooks=reset,
        )
        run_job(runtime, job, run)
    except HandedBack:
        raise
    except BaseException as error:
        delivery.error = error
        if isinstance(error, Unreadable) and job.call is None:
            return _unreadable(delivery, error)
        return outcome_after(runtime, delivery, error)
    return DONE


def outcome_after(runtime: Runtime, delivery: Delivery, error: BaseException) -> Outcome:
    job = delivery.job
    assert job
    if isinstance(error, Postponed):
        return Retry(error.seconds)
    choices = (job.declared.retry_delays, delivery.queue.retry_delays, runtime.config.retry_delays)
    policy = RetryPolicy(next(waits for waits in choices if waits is not None))
    wait = policy.seconds_after(job.attempt, error)
    details = (delivery, job.attempt, summary_of(error))
    if wait is None:
        log.error("Job %s failed for good at attempt %d: %s", *details)
        return failure_of(job, error)
    log.warning("Job %s failed at attempt %d: %s. Retrying in %.1f s.", *details, wait)
    return Retry(wait, {"attempts": job.attempt})


def _failure_of_killer(runtime: Runtime, delivery: Delivery) -> Failure:
    claim = delivery.claim
    # Reading it may be what kills. So only a small one is read for its description, and once.
    if claim.crashes == MAX_CRASHES and len(claim.body) <= SMALL_BYTES:
        with suppress(Unreadable):
            delivery.job = read_job(runtime, delivery.queue, claim.body)
            check_arguments(runtime, delivery.job)
    return _failure_with_no_error(delivery, KILLED_REASON)


def cut_short(delivery: Delivery, is_still_running: bool) -> Outcome:
    """For a job that its worker could wait for no longer. That is no attempt and no crash."""
    cuts = delivery.claim.cuts + 1
    if cuts >= MAX_CUTS:
        log.error("Job %s was cut short %d times, and has failed.", delivery, cuts)
        return _failure_with_no_error(delivery, CUT_REASON)
    log.warning("Job %s was cut short, and will run again.", delivery)
    return Retry(_UNTIL_EXIT if is_still_running else None, {"cuts": cuts})


def undecided(delivery: Delivery, reason: str = GENERIC_REASON) -> Outcome:
    """For a job that could not even be attempted. It is neither dropped nor looped."""
    attempts = delivery.claim.attempts + 1
    if attempts < _UNDECIDED_ATTEMPTS:
        return Retry(30, {"attempts": attempts})
    return _failure_with_no_error(delivery, reason)


def _failure_with_no_error(delivery: Delivery, reason: str) -> Failure:
    if delivery.job:
        return failure_of(delivery.job, None, reason)
    actor = actor_named_in(delivery.claim.body)
    return Failure(delivery.queue.name, actor, actor, reason)


def _unreadable(delivery: Delivery, error: Unreadable) -> Failure:
    # As text, which the log would otherwise withhold. This one never quotes an argument.
    log.error("Job %s is unreadable, and has failed: %s.", delivery, str(error))
    return unreadable(delivery.queue.name, delivery.claim.body, error)
