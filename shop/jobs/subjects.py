"""Letting a mailing or a transfer show what became of its job, even of one that never ran."""

from collections.abc import Sequence

from sqlalchemy import Connection

from shop.brokers.codec import actor_named_in, leading_ids_in
from shop.db.dialects import storable
from shop.host import registry
from shop.host.runtime import Runtime
from shop.jobs.ending import Ending
from shop.jobs.outcomes import CANCELLED, FAILED
from shop.jobs.reasons import REASON_LENGTH


def has_a_subject(actor: str) -> bool:
    return actor in registry.actors and registry.actors[actor].value.mark_subject is not None


def mark_subject(connection: Connection, actor: str, body: bytes, state: str, reason: str) -> None:
    """The job is now failed or cancelled or, after a replay, waiting."""
    entry = registry.actors.get(actor)
    if entry and entry.value.mark_subject and (ids := leading_ids_in(body)):
        entry.value.mark_subject(connection, ids, state, storable(reason, REASON_LENGTH))


def mark_subjects(_runtime: Runtime, connection: Connection, endings: Sequence[Ending]) -> None:
    for claim, outcome, *_ in endings:
        if failure := outcome.failure:
            mark_subject(connection, failure.actor, claim.body, FAILED, failure.reason)
        elif outcome.state == CANCELLED and claim.body:
            actor = actor_named_in(claim.body)
            mark_subject(connection, actor, claim.body, CANCELLED, outcome.reason)
