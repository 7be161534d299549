"""Running a job in the process that sent or replayed it, as there is no queue.

It has one attempt, and its exception is the caller's.
"""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from shop.brokers import codec
from shop.brokers.claims import Claim, Outgoing
from shop.errors import SchemaError, ShopError, summary_of
from shop.host.event_loop import is_on_the_loop, off_the_loop
from shop.host.functions import dotted_path
from shop.host.runtime import Runtime
from shop.jobs.declaration import DeclaredActor
from shop.jobs.delivery import Delivery
from shop.jobs.ending import Ending, end_jobs
from shop.jobs.job import JobFailure
from shop.jobs.outcomes import CANCELLED, DONE, FAILED, Entry, Outcome
from shop.jobs.reading import AllowedJob
from shop.jobs.reasons import full_exception, shown_reason
from shop.limits.unique_for import SEEN_REASON, start_unless_seen
from shop.middleware.chain import Chain
from shop.records.expiry import EXPIRED_REASON
from shop.records.tracking import Tracker

log = logging.getLogger("shop.jobs")


def run_at_once(
    runtime: Runtime,
    actor: DeclaredActor[Any, Any],
    sent: Outgoing,
    batch_id: str | None = None,
    when_over: Callable[[str], None] = lambda _: None,
    failure: JobFailure | None = None,
) -> None:
    if is_on_the_loop():
        # Waiting for it here would stop the loop that it may need.
        return off_the_loop(
            partial(run_at_once, runtime, actor, sent, batch_id, when_over, failure)
        )
    # Through the bytes, so that the actor gets the same copies as it would from a queue.
    envelope = codec.decode(body := sent.body)
    job = AllowedJob(envelope.message_id, actor.actor_name, actor.queue_name, 1, actor, envelope)
    runtime.modules.load()
    tracker = Tracker(runtime, job)
    tracker.batch_id, tracker.failure = batch_id, failure
    has_expired = 0 < sent.expires_at <= time.time()
    if has_expired or (actor.unique_for and start_unless_seen(runtime, job)[0]):
        when_over(CANCELLED)
        job.attempt = 0
        entry = tracker.last_entry(
            job, CANCELLED, reason=EXPIRED_REASON if has_expired else SEEN_REASON
        )
        return _end(runtime, job, Ending(Claim(body, 0), Outcome(CANCELLED, entry)))
    run_and_end(runtime, job, Claim(body, 0), tracker, when_over)


def run_and_end(
    runtime: Runtime,
    job: AllowedJob,
    claim: Claim,
    tracker: Tracker,
    when_over: Callable[[str], None] = lambda _: None,
) -> None:
    delivery = Delivery(claim, runtime.queues.named(job.queue), job=job)
    try:
        result = Chain(runtime, None).run(delivery)
    except Exception as error:
        when_over(FAILED)
        texts = shown_reason(error), full_exception(error)
        if claim.is_replay:
            # It stays among the failed jobs, and keeps its cursor.
            entry: Entry | None = tracker.entry_of_failure("failed", *texts)
        else:
            entry = tracker.last_entry(job, FAILED, None, *texts) if tracker.keep else None
        _end(runtime, job, Ending(claim, Outcome(FAILED, entry)))
        _run_on_failure(
            runtime, job, claim.body, JobFailure(job.id, texts[0], dotted_path(type(error)))
        )
        raise
    when_over(DONE)
    _end(runtime, job, Ending(claim, Outcome(DONE, tracker.last_entry(job, DONE, result))))


def _end(runtime: Runtime, job: AllowedJob, ending: Ending) -> None:
    """The job has run, and its sender must not be told otherwise. There may be no tables."""
    try:
        if ending.outcome.entry or job.declared.unique_for:
            runtime.database.atomically(partial(end_jobs, runtime, [ending]))
    except SchemaError:
        return
    except ShopError as error:
        # A replay must leave the job among the failed, where it still holds its key.
        if ending.claim.is_replay:
            raise
        log.warning("The record of a job could not be kept: %s", str(error))


def _run_on_failure(runtime: Runtime, job: AllowedJob, body: bytes, failure: JobFailure) -> None:
    """Its own error is only logged, as the caller is about to get the first one."""
    if handler := job.declared.on_failure:
        names = handler.queue_name, handler.actor_name, codec.new_id()
        try:
            sent = Outgoing(names[2], codec.readdressed(body, *names))
            run_at_once(runtime, handler, sent, failure=failure)
        except Exception as error:
            log.error("The on_failure job of %s failed too: %s", job, summary_of(error))
