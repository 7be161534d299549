"""From a job that has failed for good to its `Failure`."""

from shop.brokers.codec import actor_named_in
from shop.db.dialects import storable
from shop.failed.store import UNREADABLE_PREFIX, Failure
from shop.jobs.reading import AllowedJob
from shop.jobs.reasons import full_exception, shown_reason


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
