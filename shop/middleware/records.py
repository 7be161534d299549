"""A job resumes from its record, stops when it is asked to or has expired, and is recorded."""

import logging
from typing import Any

from dramatiq import Middleware

from shop.brokers.claims import MAX_CRASHES
from shop.errors import Cancelled, HandedBack
from shop.host.runtime import Runtime
from shop.jobs.delivery import Delivery
from shop.jobs.outcomes import CANCELLED, DONE, REMEMBERED, SUCCESS, Outcome, retry
from shop.jobs.reading import check_arguments
from shop.middleware.dead_letters import crashed_too_often
from shop.records.cancelling import CANCELLED_REASON
from shop.records.expiry import EXPIRED_REASON
from shop.records.stored_tracker import StoredTracker, WorkerState

log = logging.getLogger("shop.worker")


class Records(Middleware):
    def __init__(self, runtime: Runtime, worker: WorkerState) -> None:
        self._runtime = runtime
        self._worker = worker

    def before_process_message(self, broker: Any, message: Any) -> None:
        claim, job = message.claim, message.job
        tracker = message.tracker = StoredTracker(self._runtime, job, claim, self._worker)
        # A cancel of a job that has never run has answered False, so such a job must run.
        if claim.has_record or claim.crashes or claim.is_replay:
            self._resume(message, tracker)
        if claim.expires_at and not message.decision and _has_expired(message):
            job.attempt -= 1
            check_arguments(self._runtime, job)
            message.decision = cancelled(message, EXPIRED_REASON)

    def _resume(self, message: Any, tracker: StoredTracker) -> None:
        claim, job = message.claim, message.job
        tracker.resume()
        job.attempt = claim.attempts + 1
        if tracker.had_ended:
            message.decision = SUCCESS
        elif claim.crashes >= MAX_CRASHES:
            check_arguments(self._runtime, job)
            message.decision = crashed_too_often(message)
        else:
            tracker.stop_if_asked()

    def after_process_message(
        self,
        broker: Any,
        message: Any,
        *,
        result: Any = None,
        exception: BaseException | None = None,
    ) -> None:
        if message.decision or (tracker := message.tracker) is None:
            return
        # An interruption counts even if the actor has swallowed it.
        if tracker.interruption is Cancelled:
            message.decision = cancelled(message, CANCELLED_REASON)
        elif tracker.interruption is HandedBack:
            log.info("Job %s is handed back at its checkpoint.", message)
            message.decision = retry(None, tracker.entry("handed back"), has_record=1)
        elif tracker.interruption:
            # If the row is still ours, a second copy from a broker has taken the record over.
            message.decision = retry(None, has_record=1)
        elif exception is None and tracker.needs_only_its_row(message.job):
            message.decision = REMEMBERED
        elif exception is None:
            entry = tracker.last_entry(message.job, DONE, result)
            message.decision = Outcome(DONE, entry) if entry else SUCCESS


def cancelled(delivery: Delivery, reason: str) -> Outcome:
    assert delivery.job and delivery.tracker
    log.info("Job %s is cancelled: %s", delivery, reason)
    entry = delivery.tracker.last_entry(delivery.job, CANCELLED, reason=reason)
    return Outcome(CANCELLED, entry, reason=reason)


def _has_expired(delivery: Delivery) -> bool:
    claim = delivery.claim
    in_the_buffer = max(0, delivery.started_at - delivery.claimed_at)
    assert claim.expires_at and claim.claimed_at
    return claim.claimed_at + in_the_buffer >= claim.expires_at
