"""Writing outcomes to the table: the same code whichever broker a job came from."""

import logging
from collections.abc import Sequence

from sqlalchemy import Connection

from shop.brokers import table
from shop.brokers.codec import actor_named_in
from shop.brokers.dead_letters import GENERIC_REASON, Failure, set_aside
from shop.failed.reasons import announce_set_aside
from shop.jobs.runtime import Runtime
from shop.middleware.delivery import DONE, Again, Delivery, HandBack, Outcome
from shop.worker.feeder import PATIENCE

log = logging.getLogger("shop.worker")

_UNDECIDED_ATTEMPTS = 4


def undecided(delivery: Delivery) -> Outcome:
    """For a job that left the middleware with no outcome. It is neither dropped nor looped."""
    log.error("Job %s could not be handled, and counts as failed.", delivery)
    attempts = delivery.claim.attempts + 1
    if attempts < _UNDECIDED_ATTEMPTS:
        return Again(30, {"attempts": attempts})
    actor = actor_named_in(delivery.claim.body)
    return Failure(delivery.place.queue, actor, actor, GENERIC_REASON)


def write_outcomes(connection: Connection, deliveries: Sequence[Delivery]) -> None:
    done, unstarted, written = [], [], 0
    for delivery in deliveries:
        outcome = delivery.outcome
        if outcome is DONE:
            done.append(delivery.claim)
        elif isinstance(outcome, HandBack):
            unstarted.append(delivery.claim)
        elif isinstance(outcome, Again):
            written += table.reschedule(connection, delivery.claim, *outcome)
    written += table.finish(connection, done) + table.release(connection, unstarted)
    _warn_of_lost_leases(len(deliveries) - written)


def write_failures(runtime: Runtime, deliveries: Sequence[Delivery]) -> None:
    failures = {
        each.claim: each.outcome for each in deliveries if isinstance(each.outcome, Failure)
    }
    moved = runtime.database.atomically(
        lambda connection: set_aside(
            connection,
            runtime.database,
            runtime.failure_database,
            list(failures.items()),
            deliveries[0].place.terms,
        ),
        PATIENCE,
    )
    _warn_of_lost_leases(len(deliveries) - len(moved))
    for delivery in deliveries:
        if delivery.job and delivery.claim in moved:
            announce_set_aside(runtime, delivery.job, failures[delivery.claim].reason)


def _warn_of_lost_leases(count: int) -> None:
    if count:
        log.warning("This worker lost its lease on %d job(s), and leaves them to others.", count)
