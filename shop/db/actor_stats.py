"""How each actor's attempts have gone, for the doctor to tell what is unusual."""

from collections.abc import Mapping
from dataclasses import dataclass

import sqlalchemy as sa

from shop.db.dialects import greater, now, upsert
from shop.db.tables import actors

_c = actors.c


@dataclass(slots=True)
class Attempts:
    done: int = 0
    # Seconds, of those that succeeded.
    longest_run: float = 0
    # Since the last success.
    failures_in_a_row: int = 0
    # Seconds until the latest retry that was planned.
    retry_in: float = 0


def add_attempts(connection: sa.Connection, by_actor: Mapping[str, Attempts]) -> None:
    # In one order, so that two workers cannot deadlock.
    for name, seen in sorted(by_actor.items()):
        due_at = now() + seen.retry_in if seen.retry_in else 0
        first = {
            "name": name,
            "done": seen.done,
            "longest_run": seen.longest_run,
            "failures_in_a_row": seen.failures_in_a_row,
            "retry_due_at": due_at,
        }
        earlier_failures = 0 if seen.done else _c.failures_in_a_row
        changes = {
            "done": _c.done + seen.done,
            "longest_run": greater(_c.longest_run, seen.longest_run),
            "failures_in_a_row": earlier_failures + seen.failures_in_a_row,
            "retry_due_at": greater(_c.retry_due_at, due_at),
        }
        upsert(connection, actors, first, changes)


def read_attempts(connection: sa.Connection) -> dict[str, Attempts]:
    query = sa.select(
        _c.name, _c.done, _c.longest_run, _c.failures_in_a_row, _c.retry_due_at - now()
    )
    return {name: Attempts(*values) for name, *values in connection.execute(query)}
