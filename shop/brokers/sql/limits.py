"""Flow control: unique jobs, rates and concurrency, with the shop database as the arbiter.

A controlled actor's jobs wait in SQL, in a lane of their own, whatever the broker.
One worker at a time claims from a lane, and takes only what its limits allow. So a
job that is held back is never touched, and senders take no lock at all.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from shop.brokers.claims import SUSPECT_CRASHES, Claim
from shop.brokers.sql import table
from shop.db import switches
from shop.db.dialects import insert_missing, now, read_clock, update_by_id
from shop.db.leases import LeaseTerms
from shop.db.tables import jobs, lanes, starts
from shop.errors import ConfigurationError

# A claimed job starts within this long, or is handed back. Until its worker reports the
# true time, it counts against the rate as if it had started at the last moment.
_LATEST_START = 2.0
_SPANS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600}


@dataclass(frozen=True)
class Rate:
    starts: int
    seconds: float

    @classmethod
    def parse(cls, text: object) -> "Rate":
        found = re.fullmatch(r"\s*(\d{1,9})\s*(?:/|per)\s*([a-z]+?)s?\s*", str(text).lower())
        if not found or found[2] not in _SPANS or not int(found[1]):
            raise ConfigurationError(
                f'rate_limit is {text!r}. Write it as "5/second", "100/minute" or "1000/hour".'
            )
        return cls(int(found[1]), _SPANS[found[2]])


@dataclass(frozen=True)
class Flow:
    unique: bool = False
    rate: Rate | None = None
    concurrency: int | None = None
    # A job that has been tried has a history that an equal one could not take over.
    spares_tried_jobs: bool = False
    # Actors that name the same budget share one rate. By default each has its own.
    budget: str | None = None


class Admission(NamedTuple):
    claims: list[Claim]
    # How long the lane's limits will refuse any more.
    closed_for: float = 0
    # Its jobs then count as not due.
    is_held: bool = False


def claim_lane(
    connection: sa.Connection,
    row_name: str,
    lane: str,
    flow: Flow,
    limit: int,
    terms: LeaseTerms,
    not_before: float = 0,
) -> Admission:
    budget = flow.budget or lane
    if not _lock(connection, budget):
        return Admission([], 0.01)
    moment, room = read_clock(connection), limit
    held_until = switches.time_of(connection, switches.HOLD, lane)
    if held_until is not None and held_until > moment:
        return Admission([], min(held_until - moment, 1), is_held=True)
    # When a hold's time is up, one job finds out whether it can end.
    if concurrency := flow.concurrency if held_until is None else 1:
        running = sa.select(sa.func.count()).where(
            jobs.c.queue == row_name, jobs.c.state.in_(table.RUNNING), jobs.c.lane == lane
        )
        limit = min(limit, concurrency - connection.execute(running).scalar_one())
        if limit <= 0:
            return Admission([], 0.1)
    if flow.rate:
        ours = starts.c.lane == budget
        connection.execute(sa.delete(starts).where(ours, starts.c.counts_until <= moment))
        counted = sa.select(sa.func.count(), sa.func.min(starts.c.counts_until)).where(ours)
        used, first_free = connection.execute(counted).one()
        limit = min(limit, flow.rate.starts - used)
        if limit <= 0:
            # A start that is yet to be reported may free its place sooner than its row says.
            return Admission([], min(first_free - moment, flow.rate.seconds / 2, 5))
    claims = table.claim_due(connection, row_name, limit, terms, lane, not_before)
    for claim in claims:
        claim.is_probe = held_until is not None
    if flow.rate and claims:
        until = moment + _LATEST_START + flow.rate.seconds
        rows = [{"token": claim.token, "job_id": claim.row_id} for claim in claims]
        connection.execute(sa.insert(starts).values(lane=budget, counts_until=until), rows)
    # A lane at its limit says so at once, or it would keep later queues waiting behind it.
    return Admission(claims, 0.01 if len(claims) == limit < room else 0)


def report_starts(connection: sa.Connection, counted: Sequence[tuple[Claim, float]]) -> None:
    """Say for how many more seconds each of these claims counts against its rate."""
    statement = (
        sa.update(starts)
        .where(starts.c.token == sa.bindparam("holder"), starts.c.job_id == sa.bindparam("job"))
        .values(counts_until=now() + sa.bindparam("seconds", type_=sa.Double))
    )
    rows = [
        {"holder": claim.token, "job": claim.row_id, "seconds": left} for claim, left in counted
    ]
    connection.execute(statement, rows)


def _lock(connection: sa.Connection, name: str) -> bool:
    row = sa.select(lanes.c.name).where(lanes.c.name == name)
    # Never waiting: a worker frozen on this lock must not freeze the other workers' queues.
    if connection.scalar(row.with_for_update(skip_locked=True)):
        return True
    if connection.scalar(row):
        return False
    return connection.execute(insert_missing(connection, lanes).values(name=name)).rowcount == 1


def collapse(connection: sa.Connection, claims: list[Claim], flow: Flow) -> list[int]:
    """Let each claimed job stand for its waiting equals, and give the ids of those, locked.

    Only committed rows are seen, and they are to go before the run begins. So the run
    follows the commit of every job that it stands for.
    """
    held = table.lock_held(connection, claims)
    claims = [claim for claim in claims if claim in held]
    by_id = {claim.row_id: claim for claim in claims}
    keys = sa.select(jobs.c.id, jobs.c.unique_key).where(jobs.c.id.in_(by_id))
    key_of = {row_id: key for row_id, key in connection.execute(keys) if key}
    first: dict[str, Claim] = {}
    for claim in claims:
        if claim.row_id in key_of:
            first.setdefault(key_of[claim.row_id], claim)
    history = (jobs.c.attempts, jobs.c.deaths)
    equals = sa.select(jobs.c.id, jobs.c.unique_key, jobs.c.state, *history).where(
        jobs.c.unique_key.in_(first), jobs.c.deaths < SUSPECT_CRASHES
    )
    if flow.spares_tried_jobs:
        equals = equals.where(jobs.c.has_record == 0, jobs.c.deaths == 0)
    absorbed = []
    for row_id, key, state, attempts, crashes in connection.execute(
        equals.with_for_update(skip_locked=True)
    ).all():
        kept = first[key]
        if row_id == kept.row_id or (state != table.WAITING and row_id not in by_id):
            continue
        absorbed.append(row_id)
        # Or a job that always fails, and is sent again and again, would never be a failed job.
        if attempts > kept.attempts or crashes > kept.crashes:
            kept.attempts, kept.crashes = max(attempts, kept.attempts), max(crashes, kept.crashes)
            change = update_by_id(jobs).where(jobs.c.id == kept.row_id)
            connection.execute(change.values(attempts=kept.attempts, deaths=kept.crashes))
    for row_id in by_id.keys() & absorbed:
        ours = (starts.c.token == by_id[row_id].token) & (starts.c.job_id == row_id)
        connection.execute(sa.delete(starts).where(ours))
    return absorbed
