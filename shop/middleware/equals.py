"""Letting a `unique` job that was claimed stand for its equals."""

from sqlalchemy import Connection

from shop.brokers.claims import SUSPECT_CRASHES, Claim
from shop.brokers.codec import SMALL_BYTES
from shop.brokers.dsn import Queue
from shop.brokers.sql.flow import Flow
from shop.brokers.sql.limits import collapse
from shop.errors import Unreadable
from shop.jobs.allow_list import read_job
from shop.jobs.cancelling import ABSORBED_REASON, cancel_locked
from shop.jobs.runner import check_arguments
from shop.jobs.runtime import Runtime


def without_equals(
    runtime: Runtime, connection: Connection, queue: Queue, claims: list[Claim], flow: Flow
) -> list[Claim]:
    """In the claim's transaction, or another worker could claim an equal meanwhile."""
    if not (flow.unique and claims):
        return claims
    sound = [claim for claim in claims if _seems_sound(runtime, queue, claim)]
    absorbed = collapse(connection, sound, flow)
    cancel_locked(runtime, connection, absorbed, ABSORBED_REASON)
    gone = set(absorbed)
    return [claim for claim in claims if claim.row_id not in gone]


def _seems_sound(runtime: Runtime, queue: Queue, claim: Claim) -> bool:
    """A job that is on its way to the failed jobs must not take good ones with it.

    A crash here would undo the claim, and never be counted. So neither a large body nor
    an actor's own schema is tried.
    """
    if claim.crashes >= SUSPECT_CRASHES:
        return False
    try:
        if len(claim.body) <= SMALL_BYTES:
            job = read_job(runtime, queue, claim.body)
            if "schema" not in job.declared.options:
                check_arguments(runtime, job)
    except Unreadable:
        return False
    return True
