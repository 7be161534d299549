"""One attempt at a claimed job: check that it may start, and run it."""

import time
from functools import partial

from shop.brokers.claims import MAX_CRASHES
from shop.brokers.codec import SMALL_BYTES
from shop.errors import CutShort, Unavailable, Unreadable
from shop.jobs.allow_list import AllowedJob, read_job
from shop.jobs.job import Run
from shop.jobs.keys import lane_columns
from shop.jobs.runner import check_arguments, run_job
from shop.jobs.runtime import Runtime
from shop.jobs.tracking import Conditions, StoredTracker
from shop.middleware import outcomes
from shop.middleware.delivery import DONE, Delivery, Outcome, Retry
from shop.records.started_keys import start_with_key

_SEEN_REASON = "An equal job had started within unique_for."
_AFTER_AN_OUTAGE = 1.0


def attempt(runtime: Runtime, delivery: Delivery, conditions: Conditions) -> Outcome:
    claim = delivery.claim
    # Reading it may be what kills. So a convicted job is read only if it is small, and once.
    if claim.crashes > MAX_CRASHES or (
        claim.crashes == MAX_CRASHES and len(claim.body) > SMALL_BYTES
    ):
        return outcomes.crashed_too_often(delivery)
    try:
        job = delivery.job = read_job(runtime, delivery.queue, claim.body, claim.attempts + 1)
    except Unreadable as error:
        return outcomes.unreadable(delivery, error)
    tracker = delivery.tracker = StoredTracker(runtime, job, claim, conditions)
    try:
        try:
            if obstacle := _obstacle(runtime, delivery, job, tracker, conditions):
                return obstacle
        except Unavailable:
            return Retry(_AFTER_AN_OUTAGE)
        run = Run(job, in_worker=True, replayed=claim.is_replay, queued_at=claim.queued_at)
        run.calls_reset_hooks = conditions.calls_reset_hooks
        delivery.called_at = time.monotonic()
        result = run_job(runtime, job, run)
    except CutShort:
        raise
    except BaseException as error:
        delivery.error = error
        if isinstance(error, Unreadable) and job.call is None:
            return outcomes.unreadable(delivery, error)
        outcome = outcomes.after_error(runtime, delivery, error)
        if delivery.hold_for is not None:
            conditions.switches.note_hold(job.actor, delivery.hold_for)
        return outcome
    return outcomes.after_return(delivery, result)


def _obstacle(
    runtime: Runtime,
    delivery: Delivery,
    job: AllowedJob,
    tracker: StoredTracker,
    conditions: Conditions,
) -> Outcome | None:
    """The outcome of a job that is not to start now."""
    claim, actor = delivery.claim, job.declared
    if claim.crashes < MAX_CRASHES and _is_in_the_wrong_place(runtime, delivery, job, conditions):
        # A row of the first release has no id of its own, and needs one to hold a key.
        labels = {"job_id": job.id, "actor": job.actor, "lane": job.actor}
        return Retry(None, lane_columns(runtime, job) | labels)
    if claim.has_record or claim.crashes or claim.is_replay:
        tracker.resume()
        job.attempt = claim.attempts + 1
        if tracker.had_ended:
            return DONE
    if claim.crashes >= MAX_CRASHES:
        check_arguments(runtime, job)
        return outcomes.crashed_too_often(delivery)
    # Only one that has run before. For any other, the cancel was told that it came too late.
    if claim.has_record or claim.crashes:
        tracker.stop_if_asked()
    if actor.unique_for:
        key = lane_columns(runtime, job)["unique_key"]
        start = partial(start_with_key, key=key, job_id=job.id, seconds=actor.unique_for)
        if not runtime.job_database.atomically(start):
            job.attempt -= 1
            check_arguments(runtime, job)
            return outcomes.cancelled(delivery, _SEEN_REASON)
    return None


def _is_in_the_wrong_place(
    runtime: Runtime, delivery: Delivery, job: AllowedJob, conditions: Conditions
) -> bool:
    """Limits and holds are applied when a lane is claimed from, and no job may pass them."""
    if conditions.switches.has_fresh_hold(job.actor):
        return True
    claim, actor = delivery.claim, job.declared
    if (actor.in_order and not claim.order_key) or (actor.per and not claim.limit_key):
        return True
    return claim.lane != job.actor and (
        job.declared.flow_in(runtime) is not None
        or job.actor in conditions.switches.current().held_actors
    )
