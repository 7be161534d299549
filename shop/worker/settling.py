"""The one transaction that writes outcomes, whichever broker a job came from.

Until it commits the jobs are still held, so a crash at any moment loses none of them.
"""

import logging
from collections.abc import Sequence
from functools import partial

from sqlalchemy import Connection

from shop.batches.ending import may_touch_a_batch, with_a_locked_batch
from shop.brokers.claims import Claim
from shop.brokers.sql import table
from shop.db.database import SHORT_LOCK_WAIT, Database
from shop.host.runtime import Runtime
from shop.jobs.delivery import Delivery
from shop.jobs.ending import ClaimLost, Ending, end_jobs, end_plain_successes
from shop.jobs.outcomes import RELEASED

log = logging.getLogger("shop.worker")


def settle(runtime: Runtime, database: Database, deliveries: Sequence[Delivery]) -> list[Delivery]:
    """Write the outcomes. Gives the jobs whose `shop.batch` is locked, to be settled later."""
    endings = [
        Ending(each.claim, each.outcome, each.started_at, each.ended_at) for each in deliveries
    ]
    if database.is_postgresql:
        # The same as below, in one statement. It leaves the jobs that need more.
        endings = end_plain_successes(runtime, database, endings)
    if not endings:
        return []
    if _touch_a_batch(endings):
        return _settle_with_care(runtime, database, deliveries, endings)
    try:
        database.atomically(partial(end_jobs, runtime, endings), SHORT_LOCK_WAIT)
    except ClaimLost:
        # Another worker has one of them. The rest are written without it.
        return _settle_with_care(runtime, database, deliveries, endings)
    return []


def _touch_a_batch(endings: Sequence[Ending]) -> bool:
    return any(may_touch_a_batch(each) for each in endings if not each.changes_only_its_row)


def _settle_with_care(
    runtime: Runtime, database: Database, deliveries: Sequence[Delivery], endings: Sequence[Ending]
) -> list[Delivery]:
    """Lock the rows first, and leave out the jobs that are lost or whose batch is locked."""

    def end_those_that_can(connection: Connection) -> tuple[set[Claim], set[Claim]]:
        # A worker that froze with a batch's lock must not stop this one's renewals.
        later = with_a_locked_batch(connection, endings)
        held = table.lock_held(connection, [e.claim for e in endings if e.claim not in later])
        end_jobs(runtime, [each for each in endings if each.claim in held], connection)
        return held, later

    held, later = database.atomically(end_those_that_can, SHORT_LOCK_WAIT)
    lost = {each.claim for each in endings} - held - later
    for each in deliveries:
        if each.claim in lost and not each.is_tried_apart:
            leave_to_others(each)
    return [each for each in deliveries if each.claim in later]


def leave_to_others(delivery: Delivery) -> None:
    log.warning("This worker lost its lease on job %s, and leaves it to others.", delivery)
    # What became of it here counts for nothing.
    delivery.outcome = RELEASED
