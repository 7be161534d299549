"""The one transaction that writes outcomes, whichever broker a job came from.

It learns which rows are still ours, and then takes every step that follows from
their outcomes. Nothing that must happen is left until after the commit.
"""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

from sqlalchemy import Connection

from shop.batches import rows
from shop.brokers.claims import Claim
from shop.brokers.codec import job_id_in
from shop.brokers.dsn import Queue
from shop.brokers.sql import inserting, table
from shop.db.database import Database
from shop.failed.store import Failure, store_failure
from shop.host import switches
from shop.jobs.delivery import CANCELLED, DONE, RELEASED, Delivery, Done, Dropped, Retry
from shop.jobs.subjects import mark_subject
from shop.limits.unique_for import free_keys
from shop.records import store
from shop.records.cancelling import CANCELLED_REASON, MOST_IN_ONE_GO, give_up_batches_of
from shop.records.departures import Departure, after_departures
from shop.records.store import write_entries
from shop.worker.source import SHORT_LOCK_WAIT

log = logging.getLogger("shop.worker")


class _SomeAreLost(Exception):
    pass


def settle(database: Database, deliveries: Sequence[Delivery]) -> list[Delivery]:
    """Gives those that must be settled later, as another transaction locks their `shop.batch`."""
    if all(each.is_done_with_no_dependants for each in deliveries):
        with suppress(_SomeAreLost):
            database.atomically(partial(_delete_all, deliveries), SHORT_LOCK_WAIT)
            return []
    lost, later = database.atomically(partial(_take_steps, deliveries), SHORT_LOCK_WAIT)
    for delivery in lost:
        if not delivery.is_tried_apart:
            give_up(delivery)
    return later


def give_up(delivery: Delivery) -> None:
    log.warning("This worker lost its lease on job %s, and leaves it to others.", delivery)
    # What became of it here counts for nothing.
    delivery.outcome = RELEASED


def _delete_all(deliveries: Sequence[Delivery], connection: Connection) -> None:
    """Usually the rows need no look. But a count cannot say which of them were missing."""
    if table.finish(connection, [each.claim for each in deliveries]) < len(deliveries):
        raise _SomeAreLost
    _write_records(connection, deliveries)


def _take_steps(
    deliveries: Sequence[Delivery], connection: Connection
) -> tuple[list[Delivery], list[Delivery]]:
    leaving = {job_id_in(each.claim.body): each for each in deliveries if each.may_leave_a_batch}
    needed_by = [(each.claim.batch_id, each) for each in deliveries if each.claim.batch_id]
    left_open = [(id, leaving[job]) for id, job in rows.left_open_by(connection, leaving).items()]
    # Not waited for: a worker that froze with a batch's lock must not stop this one's renewals.
    busy = rows.locked_by_others(connection, {id for id, _ in needed_by + left_open})
    later = {each for id, each in needed_by + left_open if id in busy}
    ready = [each for each in deliveries if each not in later]
    held = table.lock_held(connection, [each.claim for each in ready])
    ours = [each for each in ready if each.claim in held]
    for step in _STEPS:
        step(connection, ours)
    for batch_id, each in left_open:
        if each.claim in held:
            _close_for_its_job(connection, batch_id, each)
    return [each for each in ready if each.claim not in held], list(later)


def _close_for_its_job(connection: Connection, batch_id: str, delivery: Delivery) -> None:
    assert delivery.tracker
    if delivery.outcome is DONE:
        return rows.seal(connection, batch_id)
    runtime, job_id = delivery.tracker.runtime, delivery.tracker.job_id
    give_up_batches_of(runtime, connection, [job_id], MOST_IN_ONE_GO)


def _store_failures(connection: Connection, deliveries: Sequence[Delivery]) -> None:
    for each in deliveries:
        if isinstance(each.outcome, Failure):
            store_failure(connection, each.claim, each.outcome, each.follow_up is not None)
            if each.follow_up:
                queue, job = each.follow_up
                inserting.insert(connection, queue.row_name, [job])


def _free_started_keys(connection: Connection, deliveries: Sequence[Delivery]) -> None:
    """A job that has not done its work shuts out no equal."""
    undone = [each for each in deliveries if isinstance(each.outcome, Failure | Dropped)]
    free_keys(connection, [job_id_in(each.claim.body) for each in undone])


def _mark_subjects(connection: Connection, deliveries: Sequence[Delivery]) -> None:
    for each in deliveries:
        if isinstance(failure := each.outcome, Failure):
            mark_subject(connection, failure.actor, each.claim.body, store.FAILED, failure.reason)
        elif each.outcome is CANCELLED and each.job:
            mark_subject(
                connection, each.job.actor, each.claim.body, store.CANCELLED, CANCELLED_REASON
            )


def _write_records(connection: Connection, deliveries: Sequence[Delivery]) -> None:
    write_entries(connection, [each.entry for each in deliveries if each.entry])


def _change_holds(connection: Connection, deliveries: Sequence[Delivery]) -> None:
    holds: dict[str, float | None] = {}
    for each in deliveries:
        if each.job and each.hold_for is not None:
            holds[each.job.declared.lane] = each.hold_for
        elif each.job and each.claim.is_probe and each.called_at:
            holds.setdefault(each.job.declared.lane, None)
    for actor, seconds in sorted(holds.items()):
        if seconds is None:
            switches.set_switch(connection, switches.HOLD, actor, False)
        else:
            switches.hold_actor(connection, actor, seconds)


def _change_rows(connection: Connection, deliveries: Sequence[Delivery]) -> None:
    ended, unstarted = [], []
    for each in deliveries:
        if isinstance(each.outcome, Retry):
            table.reschedule(connection, each.claim, each.outcome.delay, each.outcome.changes)
        elif each.outcome in (DONE, CANCELLED) or isinstance(each.outcome, Failure):
            ended.append(each.claim)
        else:
            unstarted.append(each.claim)
    table.finish(connection, ended)
    table.release(connection, unstarted)


def _move_keys_and_batches_on(connection: Connection, deliveries: Sequence[Delivery]) -> None:
    departures = []
    for each in deliveries:
        claim = each.claim
        if claim.order_key or claim.limit_key or claim.batch_id:
            keys = (claim.order_key, claim.limit_key, claim.batch_id)
            state = _STATES.get(type(each.outcome))
            departures.append(Departure(job_id_in(claim.body), state, *keys, claim.queued_at))
    after_departures(connection, departures)


_STATES: dict[type, str] = {Done: store.DONE, Dropped: store.CANCELLED, Failure: store.FAILED}
_STEPS = (
    _store_failures,
    _free_started_keys,
    _mark_subjects,
    _write_records,
    _change_holds,
    _change_rows,
    _move_keys_and_batches_on,
)


def renew_leases(database: Database, deliveries: Iterable[Delivery]) -> None:
    by_queue: dict[Queue, list[Claim]] = {}
    for delivery in deliveries:
        by_queue.setdefault(delivery.queue, []).append(delivery.claim)

    def renew_all(connection: Connection) -> None:
        for queue, claims in by_queue.items():
            table.renew(connection, claims, queue.terms)

    if by_queue:
        database.atomically(renew_all, SHORT_LOCK_WAIT)
