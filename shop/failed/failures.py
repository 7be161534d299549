"""From a job that has failed for good to its `Failure`."""

from sqlalchemy import Connection

from shop.brokers.codec import actor_named_in, leading_ids_in
from shop.db.dialects import storable
from shop.failed.store import UNREADABLE_PREFIX, Failure
from shop.jobs import registry
from shop.jobs.allow_list import AllowedJob
from shop.jobs.reasons import REASON_LENGTH, full_exception, shown_reason


def failure_of(job: AllowedJob, error: BaseException | None, reason: str = "") -> Failure:
    return Failure(
        job.queue,
        job.actor,
        description=job.description,
        reason=reason if error is None else shown_reason(error),
        exception="" if error is None else full_exception(error),
        kind=type(error).__name__,
        subject=subject_of(job),
    )


def subject_of(job: AllowedJob) -> str | None:
    return storable(job.fill_in(job.declared.subject), 64) or None


def unreadable(queue: str, body: bytes, error: BaseException) -> Failure:
    actor = actor_named_in(body)
    return Failure(queue, actor, actor, f"{UNREADABLE_PREFIX}{error}", full_exception(error))


def mark_subject_failed(connection: Connection, body: bytes, failure: Failure) -> None:
    """Let a mailing or a transfer show that its job has failed, even one that never ran."""
    entry = registry.actors.get(failure.actor)
    if entry and entry.value.mark_failed and (ids := leading_ids_in(body)):
        entry.value.mark_failed(connection, ids, storable(failure.reason, REASON_LENGTH))
