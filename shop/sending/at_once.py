"""Running a job in the process that sent it, as there is no queue. It has one attempt."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from shop.brokers import codec
from shop.errors import SchemaError, ShopError, summary_of
from shop.host.event_loop import is_on_the_loop, off_the_loop
from shop.host.runtime import Runtime
from shop.jobs.declaration import DeclaredActor
from shop.jobs.job import Run
from shop.jobs.reading import AllowedJob
from shop.jobs.reasons import full_exception, shown_reason
from shop.jobs.runner import run_job
from shop.records.store import DONE, FAILED, Entry, write_entries
from shop.records.tracking import Tracker

log = logging.getLogger("shop.jobs")


def run_at_once(
    runtime: Runtime,
    actor: DeclaredActor[Any, Any],
    body: bytes,
    batch_id: str | None = None,
    when_over: Callable[[str], None] = lambda _: None,
) -> None:
    if is_on_the_loop():
        # Waiting for it here would stop the loop that it may need.
        return off_the_loop(partial(run_at_once, runtime, actor, body, batch_id, when_over))
    # Through the bytes, so that the actor gets the same copies as it would from a queue.
    envelope = codec.decode(body)
    job = AllowedJob(envelope.message_id, actor.actor_name, actor.queue_name, 1, actor, envelope)
    runtime.modules.load()
    tracker = Tracker(runtime, job)
    tracker.batch_id = batch_id
    try:
        result = run_job(runtime, job, Run(job))
    except Exception as error:
        when_over(FAILED)
        if tracker.keep:
            texts = shown_reason(error), full_exception(error)
            _keep(runtime, tracker.last_entry(job, FAILED, None, *texts))
        run_failure_handler(runtime, job, body)
        raise
    when_over(DONE)
    _keep(runtime, tracker.last_entry(job, DONE, result))


def run_failure_handler(runtime: Runtime, job: AllowedJob, body: bytes) -> None:
    """Its own error is only logged, as the caller is about to get the first one."""
    if handler := job.declared.on_failure:
        names = handler.queue_name, handler.actor_name, codec.new_id()
        try:
            run_at_once(runtime, handler, codec.readdressed(body, *names))
        except Exception as error:
            log.error("The on_failure job of %s failed too: %s", job, summary_of(error))


def _keep(runtime: Runtime, entry: Entry | None) -> None:
    """The job has run, and its sender must not be told otherwise."""
    try:
        if entry:
            runtime.database.atomically(lambda connection: write_entries(connection, [entry]))
    except SchemaError:
        return
    except ShopError as error:
        log.warning("The record of a job could not be kept: %s", str(error))
