"""One attempt at a claimed job: check that it may start, and run it."""

import time
from functools import partial

from sqlalchemy import Connection

from shop.brokers.claims import MAX_CRASHES
from shop.brokers.codec import SMALL_BYTES
from shop.errors import CutShort, Unavailable, Unreadable
from shop.host.runtime import Runtime
from shop.jobs.delivery import DONE, Delivery, Outcome, Retry
from shop.jobs.job import Run
from shop.jobs.reading import AllowedJob, read_job
from shop.jobs.runner import check_arguments, in_job_context, run_job
from shop.limits.keys import UniqueKey, lane_columns
from shop.limits.unique_for import start_with_key
from shop.middleware import outcomes
from shop.records.cancelling import may_yet_stop
from shop.records.tracking import Conditions, StoredTracker

_SEEN_REASON = "An equal job had started within unique_for."
_AFTER_AN_OUTAGE = 1.0
_UNTIL_IT_HAS_STOPPED = 5.0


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
            conditions.switches.note_hold(job.declared.lane, delivery.hold_for)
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
        return Retry(None, lane_columns(runtime, job))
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
    return _unless_it_is_the_first(runtime, delivery, job) if actor.unique_for else None


def _unless_it_is_the_first(
    runtime: Runtime, delivery: Delivery, job: AllowedJob
) -> Outcome | None:
    """For `unique_for`."""
    actor, call = job.declared, (job.envelope.args, job.envelope.kwargs)
    key = in_job_context(runtime, partial(UniqueKey.of_call, actor, call))

    def start(connection: Connection) -> tuple[str | None, bool]:
        # Under each of its names, for the workers of the releases before and after this one.
        digests = key.under(actor.names), key.of_format_two(runtime, connection)
        equal = start_with_key(connection, *digests, job.id, actor.unique_for or 0)
        return equal, bool(equal and may_yet_stop(connection, equal))

    equal, may_stop = runtime.job_database.atomically(start)
    if equal is None:
        return None
    # Only the end of that job will tell whether it has done the work.
    if may_stop:
        return Retry(_UNTIL_IT_HAS_STOPPED)
    job.attempt -= 1
    check_arguments(runtime, job)
    return outcomes.cancelled(delivery, _SEEN_REASON)


def _is_in_the_wrong_place(
    runtime: Runtime, delivery: Delivery, job: AllowedJob, conditions: Conditions
) -> bool:
    """Limits and holds are applied when a lane is claimed from, and no job may pass them."""
    if conditions.switches.has_fresh_hold(job.declared.lane):
        return True
    claim, actor = delivery.claim, job.declared
    if (actor.in_order and not claim.order_key) or (actor.per and not claim.limit_key):
        return True
    return claim.lane != actor.lane and (
        actor.flow_in(runtime) is not None
        or actor.lane in conditions.switches.current().held_actors
    )
