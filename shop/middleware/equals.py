"""Letting a `unique` job that was claimed stand for its equals."""

from sqlalchemy import Connection

from shop.brokers.claims import SUSPECT_CRASHES, Claim
from shop.brokers.dsn import Queue
from shop.brokers.sql.limits import Flow, collapse
from shop.db.database import Database
from shop.errors import Unreadable
from shop.jobs.allow_list import read_job
from shop.jobs.cancelling import ABSORBED_REASON, cancel_locked
from shop.jobs.runner import check_arguments
from shop.jobs.runtime import Runtime


def without_equals(
    runtime: Runtime, database: Database, queue: Queue, claims: list[Claim], flow: Flow
) -> list[Claim]:
    """After the claim's commit, so that a job which kills its reader has that crash counted."""
    sound = [claim for claim in claims if _is_sound(runtime, queue, claim)]

    def absorb(connection: Connection) -> set[int]:
        absorbed = collapse(connection, sound, flow)
        cancel_locked(runtime, connection, absorbed, ABSORBED_REASON)
        return set(absorbed)

    gone = database.atomically(absorb, lock_wait=1)
    return [claim for claim in claims if claim.row_id not in gone]


def _is_sound(runtime: Runtime, queue: Queue, claim: Claim) -> bool:
    """A job that is on its way to the failed jobs must not take good ones with it."""
    if claim.crashes >= SUSPECT_CRASHES:
        return False
    try:
        check_arguments(runtime, read_job(runtime, queue, claim.body))
    except Unreadable:
        return False
    return True
