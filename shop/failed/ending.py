"""Keeping a job that has failed for good, and sending its `on_failure`."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, select

from shop.brokers.claims import Claim
from shop.brokers.codec import new_id, readdressed
from shop.db.dialects import insert_missing
from shop.db.large_bodies import insert_with_body
from shop.db.tables import failed_jobs, job_records
from shop.errors import InvalidJob, Unreadable
from shop.failed.store import row_of
from shop.host import registry
from shop.host.runtime import Runtime
from shop.jobs.declaration import DeclaredActor
from shop.jobs.ending import Ending
from shop.jobs.job import JobFailure
from shop.jobs.outcomes import Failure
from shop.jobs.reasons import UNREADABLE_PREFIX
from shop.records.store import send_with_a_record


def store_failures(runtime: Runtime, connection: Connection, endings: Sequence[Ending]) -> None:
    for claim, outcome, *_ in endings:
        # A job that ran at once has no row, and gives its error to its caller.
        if outcome.failure and claim.row_id:
            row = {
                "origin": claim.identity,
                "job_id": claim.job_id,
                "handled": int(_send_on_failure(runtime, connection, claim, outcome.failure)),
                "batch_id": claim.batch_id,
                "attempts": claim.attempts + 1,
                "body": claim.body,
                "priority": claim.priority,
                "expires_at": claim.expires_at,
            }
            if claim.is_replay:
                replay = select(job_records.c.replay_id).filter_by(job_id=claim.job_id)
                row["replay_id"] = connection.scalar(replay)
            statement = insert_missing(connection, failed_jobs)
            insert_with_body(connection, statement, row | row_of(outcome.failure))


def _send_on_failure(
    runtime: Runtime, connection: Connection, claim: Claim, failure: Failure
) -> bool:
    if handler := _handler_of(runtime, failure):
        job_id, name, queue = new_id(), handler.actor_name, handler.queue_name
        with suppress(Unreadable, InvalidJob):
            body = readdressed(claim.body, queue, name, job_id)
            cause = json.dumps(JobFailure(claim.job_id, failure.reason, failure.error))
            send_with_a_record(
                connection, runtime.queues.named(queue).row_name, queue, body, failure=cause
            )
            return True
    return False


def _handler_of(runtime: Runtime, failure: Failure) -> DeclaredActor[Any, Any] | None:
    known = registry.actors.named(failure.actor)
    if not known or failure.reason.startswith(UNREADABLE_PREFIX):
        return None
    is_refused = runtime.modules.refusal(failure.actor, known.python_module)
    return None if is_refused else known.value.on_failure
