"""What is kept of a failure, and the part of it that an administrator may see."""

import traceback
from collections.abc import Callable

from sqlalchemy import Connection

from shop.brokers.codec import actor_named_in, leading_ids_in
from shop.errors import UserFacingError, chain_of, summary_of
from shop.failed.store import (
    EXCEPTION_BYTES,
    GENERIC_REASON,
    REASON_LENGTH,
    UNREADABLE_PREFIX,
    Failure,
    storable,
)
from shop.jobs import registry
from shop.jobs.allow_list import AllowedJob


def _or_nothing(make_text: Callable[[], str]) -> str:
    """Other people's `__str__` and `__format__` must not keep a job out of the failed table."""
    try:
        return make_text()
    except BaseException:
        return ""


def shown_reason(error: BaseException) -> str:
    for link in chain_of(error):
        if isinstance(link, UserFacingError) and (text := _or_nothing(link.__str__).strip()):
            return storable(text, REASON_LENGTH)
    return GENERIC_REASON


def full_exception(error: BaseException) -> str:
    parts = _or_nothing(lambda: "".join(part[:8000] for part in traceback.format_exception(error)))
    # A long chain loses its start, since the end is where the job stopped.
    return storable(parts[-EXCEPTION_BYTES:], EXCEPTION_BYTES) or summary_of(error)


def failure_of(job: AllowedJob, error: BaseException | None, reason: str = "") -> Failure:
    actor = job.declared
    return Failure(
        job.queue,
        job.actor,
        description=_or_nothing(lambda: (actor.describe or "").format(**job.arguments)),
        reason=reason if error is None else shown_reason(error),
        exception="" if error is None else full_exception(error),
        kind=type(error).__name__,
        subject=subject_of(job),
    )


def subject_of(job: AllowedJob) -> str | None:
    return (
        storable(_or_nothing(lambda: (job.declared.subject or "").format(**job.arguments)), 64)
        or None
    )


def unreadable(queue: str, body: bytes, error: BaseException) -> Failure:
    actor = actor_named_in(body)
    return Failure(queue, actor, actor, f"{UNREADABLE_PREFIX}{error}", full_exception(error))


def mark_subject_failed(connection: Connection, body: bytes, failure: Failure) -> None:
    """Let a mailing or a transfer show that its job has failed, even one that never ran."""
    entry = registry.actors.get(failure.actor)
    if entry and entry.value.mark_failed and (ids := leading_ids_in(body)):
        entry.value.mark_failed(connection, ids, storable(failure.reason, REASON_LENGTH))
