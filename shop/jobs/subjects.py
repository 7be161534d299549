"""Letting a mailing or a transfer show what became of its job, even of one that never ran."""

from sqlalchemy import Connection

from shop.brokers.codec import leading_ids_in
from shop.db.dialects import storable
from shop.host import registry
from shop.jobs.reasons import REASON_LENGTH


def has_a_subject(actor: str) -> bool:
    return actor in registry.actors and registry.actors[actor].value.mark_subject is not None


def mark_subject(connection: Connection, actor: str, body: bytes, state: str, reason: str) -> None:
    """The job is now failed or cancelled or, after a replay, waiting."""
    entry = registry.actors.get(actor)
    if entry and entry.value.mark_subject and (ids := leading_ids_in(body)):
        entry.value.mark_subject(connection, ids, state, storable(reason, REASON_LENGTH))
