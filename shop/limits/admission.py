"""Flow control: rates and concurrency, with the shop database as the arbiter.

A controlled actor's jobs wait in SQL, in a lane of their own, whatever the broker.
One worker at a time claims from a lane, and takes only what its limits allow. So a
job that is held back is never touched, and senders take no lock at all.
"""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from shop.brokers.claims import Claim, Line
from shop.brokers.sql import claiming, table
from shop.db.dialects import distinct_values, insert_missing, now, read_clock
from shop.db.leases import LeaseTerms
from shop.db.tables import jobs, lanes, starts
from shop.host import switches
from shop.jobs.flow import Flow, Rate
from shop.limits.ordering import Choice, choose_by_key

# A claimed job starts within this long, or is handed back. Until its worker reports the
# true time, it counts against the rate as if it had started at the last moment.
_LATEST_START = 2.0
AGAIN_SOON = 0.01

_LANE = sa.select(lanes.c.name).where(lanes.c.name == sa.bindparam("lane"))
_LOCK = _LANE.with_for_update(skip_locked=True)


class Admission(NamedTuple):
    claims: list[Claim]
    # How long the lane's limits will refuse any more.
    closed_for: float = 0
    # Its jobs then count as not due.
    is_held: bool = False
    choice: Choice | None = None


def claim_lane(
    connection: sa.Connection,
    row_name: str,
    line: Line,
    flow: Flow,
    room: int,
    terms: LeaseTerms,
    not_before: float = 0,
) -> Admission:
    """The caller has the lane's lock."""
    lane = line.lane
    budget = flow.budget or lane
    moment, limit = read_clock(connection), room
    held_until = switches.time_of(connection, switches.HOLD, lane)
    if held_until is not None and held_until > moment:
        return Admission([], min(held_until - moment, 1), is_held=True)
    # When a hold's time is up, one job finds out whether it can end.
    concurrency = 1 if held_until is not None else None if flow.per_key else flow.concurrency
    if concurrency:
        limit = min(limit, concurrency - _count_running(connection, lane))
        if limit <= 0:
            return Admission([], 0.1)
    if flow.rate and not flow.per_key:
        free, first_free_in = _starts_left(connection, budget, flow.rate, moment)
        if (limit := min(limit, free)) <= 0:
            return Admission([], first_free_in)
    choice = None
    if flow.in_order or flow.per_key:
        choice = choose_by_key(connection, row_name, line, flow, limit, not_before, moment)
        chosen = [row.id for row in choice.rows]
        claims = claiming.claim_chosen(connection, row_name, chosen, terms, line)
    else:
        claims = claiming.claim_due(connection, row_name, limit, terms, line, not_before)
    for claim in claims if held_until is not None else ():
        claim.probes = ((switches.HOLD, lane),)
    if choice:
        choice.note_claims(connection, flow, claims)
    if flow.rate and claims:
        until = moment + _LATEST_START + flow.rate.seconds
        rows = [
            {
                "token": each.token,
                "job_id": each.row_id,
                "lane": (flow.per_key and each.limit_key) or budget,
            }
            for each in claims
        ]
        connection.execute(sa.insert(starts).values(counts_until=until), rows)
    # A lane at its limit says so at once, or it would keep later queues waiting behind it.
    is_cut_short = len(claims) == limit < room or (choice and choice.is_unfinished)
    return Admission(claims, AGAIN_SOON if is_cut_short else 0, choice=choice)


def is_at_its_limit(
    connection: sa.Connection, lane: str, flow: Flow | None, ahead: int = 0
) -> bool:
    """For a job that has so many others ahead of it. It changes nothing."""
    if flow is None or flow.per_key:
        return False
    if flow.concurrency and _count_running(connection, lane) + ahead >= flow.concurrency:
        return True
    if not flow.rate:
        return False
    counted = (starts.c.lane == (flow.budget or lane), starts.c.counts_until > now())
    used = connection.execute(sa.select(sa.func.count()).where(*counted)).scalar_one()
    return used + ahead >= flow.rate.starts


def _count_running(connection: sa.Connection, lane: str) -> int:
    """On every queue, since an actor that has moved has jobs on two."""
    queues = list(distinct_values(connection, jobs.c.queue))
    running = (jobs.c.queue.in_(queues), jobs.c.state.in_(table.RUNNING), jobs.c.lane == lane)
    return connection.execute(sa.select(sa.func.count()).where(*running)).scalar_one()


def _starts_left(
    connection: sa.Connection, budget: str, rate: Rate, moment: float
) -> tuple[int, float]:
    """And when to ask again, if there are none."""
    ours = starts.c.lane == budget
    connection.execute(sa.delete(starts).where(ours, starts.c.counts_until <= moment))
    counted = sa.select(sa.func.count(), sa.func.min(starts.c.counts_until)).where(ours)
    used, first_free = connection.execute(counted).one()
    # A start that is yet to be reported may free its place sooner than its row says.
    return rate.starts - used, min((first_free or moment) - moment, rate.seconds / 2, 5)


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


def lock(connection: sa.Connection, name: str) -> bool:
    # Never waiting: a worker frozen on this lock must not freeze the other workers' queues.
    if connection.scalar(_LOCK, {"lane": name}) is not None:
        return True
    if connection.scalar(_LANE, {"lane": name}) is not None:
        return False
    return connection.execute(insert_missing(connection, lanes).values(name=name)).rowcount == 1


def forget_starts(connection: sa.Connection, claims: Sequence[Claim]) -> None:
    """For the jobs of one claim that will not start after all."""
    if claims:
        ours = starts.c.job_id.in_([each.row_id for each in claims])
        connection.execute(sa.delete(starts).where(starts.c.token == claims[0].token, ours))
