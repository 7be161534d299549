"""The one way in which a job leaves the queue, or goes back to it.

A worker, a cancel, a removal, a purge and a run with no queue all come here. So none of them
can forget a job's record, its keys, its batch or its `on_failure`.
"""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import NamedTuple

from sqlalchemy import Connection

from shop.brokers.claims import Claim
from shop.brokers.sql import history, postgresql, table
from shop.db.database import Database
from shop.host.runtime import Runtime
from shop.jobs.outcomes import RELEASED, REMEMBERED, SUCCESS, WAITING, Outcome

_PLAIN = (REMEMBERED, SUCCESS, RELEASED)


class Ending(NamedTuple):
    # A cancel has locked the row, and so needs no `token`. A job that ran at once has no `row_id`.
    claim: Claim
    outcome: Outcome
    # On the monotonic clock, for an outcome that `is_remembered`.
    started_at: float = 0
    ended_at: float = 0

    @property
    def changes_only_its_row(self) -> bool:
        """It has nothing to record, and no other job waits for it."""
        claim = self.claim
        return self.outcome in _PLAIN and not (claim.lane or claim.batch_id)


class ClaimLost(Exception):
    """Another worker has one of the jobs, so the transaction must be rolled back."""


Step = Callable[[Runtime, Connection, Sequence[Ending]], None]


def end_jobs(runtime: Runtime, endings: Sequence[Ending], connection: Connection) -> None:
    """Raises `ClaimLost` if a row no longer has its claim's token."""
    # Most successes are copied to the history. A job that ran at once has no row to copy.
    remembered = (each for each in endings if each.outcome.is_remembered and each.claim.row_id)
    if done := [(each.claim, each.started_at, each.ended_at) for each in remembered]:
        history.copy_done(connection, done, runtime.checked_queues.values())
    _delete_or_requeue_rows(connection, endings)
    if others := [each for each in endings if not each.changes_only_its_row]:
        # Imported late, as the features in that list import this file.
        for step in import_module("shop.steps").STEPS:
            step(runtime, connection, others)


def _delete_or_requeue_rows(connection: Connection, endings: Sequence[Ending]) -> None:
    """A worker's row must still have its claim's token. A cancel has locked its rows instead."""
    ended, unstarted, cancelled = [], [], []
    for claim, outcome, _, _ in endings:
        if not claim.row_id:
            continue
        if not claim.token:
            cancelled.append(claim.row_id)
        elif outcome.state != WAITING:
            ended.append(claim)
        elif outcome is RELEASED:
            unstarted.append(claim)
        elif not table.reschedule(connection, claim, outcome.delay, outcome.changes):
            raise ClaimLost
    changed = table.finish(connection, ended) + table.release(connection, unstarted)
    if changed < len(ended) + len(unstarted):
        raise ClaimLost
    if cancelled:
        table.delete_locked(connection, cancelled)


def end_plain_successes(
    runtime: Runtime, database: Database, endings: Sequence[Ending]
) -> list[Ending]:
    """On PostgreSQL, what `end_jobs` would do for them, in one statement. Gives the rest."""
    if not all(each.changes_only_its_row and each.outcome is not RELEASED for each in endings):
        return list(endings)
    done = [
        (claim, started_at, ended_at) if outcome is REMEMBERED else (claim, 0.0, 0.0)
        for claim, outcome, started_at, ended_at in endings
    ]
    gone = postgresql.finish_in_one_trip(database, done, runtime.checked_queues.values())
    return [each for each in endings if (each.claim.row_id, each.claim.token) not in gone]
