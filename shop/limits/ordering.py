"""Choosing, among a lane's due jobs, those whose key lets them start. The others are blocked.

Only the worker that has the lane's lock does this.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import sqlalchemy as sa

from shop.brokers.claims import Claim, Line
from shop.brokers.sql.table import INDEX, READY, RUNNING
from shop.db import tables
from shop.db.dialects import on_index
from shop.db.tables import jobs, starts
from shop.host import switches
from shop.jobs.flow import Flow
from shop.limits import blocking

_WIDEST_LOOK = 4000
_UNLIMITED = 10**9
_c = jobs.c


@dataclass
class Allowance:
    """How many more jobs of one key may start: by its concurrency, and by its rate."""

    places: int
    starts: int
    next_start_in: float
    is_held: bool = False

    @property
    def left(self) -> int:
        return max(0, min(self.places, self.starts))


@dataclass
class Choice:
    rows: list[Any] = field(default_factory=list)
    allowances: dict[str, Allowance] = field(default_factory=dict)
    # The keys of the jobs that were blocked.
    behind: set[str] = field(default_factory=set)
    over_limit: set[str] = field(default_factory=set)
    # More due jobs are left to be looked at.
    is_unfinished: bool = False

    def note_claims(self, connection: sa.Connection, flow: Flow, claims: Sequence[Claim]) -> None:
        claimed = {claim.row_id for claim in claims}
        first_turns = [
            row for row in self.rows if row.id in claimed and row.order_key and not row.holder
        ]
        blocking.hold_keys(connection, first_turns)
        for claim in claims:
            if (key := claim.limit_key) and key in self.allowances and self.allowances[key].is_held:
                claim.probes += ((switches.KEY_HOLD, key),)
        # A key with a rate wakes one extra job. That job is delayed until the rate allows the
        # next start, and its claim then wakes the key's other jobs.
        counts = {
            key: min(self.allowances[key].left, len(claims) + 1) + bool(flow.rate)
            for key in {claim.limit_key for claim in claims} & self.allowances.keys()
            if key
        }
        blocking.wake_several(connection, counts)


@cache
def _due_with_their_turns(dialect: str, in_order: bool) -> Any:
    turn = (blocking.holder_of(_c.order_key), blocking.first_in_order(dialect, _c.order_key))
    holder, head = turn if in_order else (sa.null(), _c.id)
    query: Any = (
        sa.select(_c.id, _c.job_id, _c.actor, _c.order_key, _c.limit_key, _c.keyed_by)
        .add_columns(holder.label("holder"), head.label("head"))
        .where(_c.queue == sa.bindparam("row_name"), _c.state == READY)
        .where(_c.lane == sa.bindparam("lane_name"), _c.priority == sa.bindparam("level"))
        .where(_c.available_at.between(sa.bindparam("earliest"), sa.bindparam("latest")))
        .order_by(_c.available_at, _c.id)
        .limit(sa.bindparam("width", type_=sa.Integer))
    )
    return on_index(query, jobs, INDEX)


def choose_by_key(
    connection: sa.Connection,
    row_name: str,
    line: Line,
    flow: Flow,
    limit: int,
    not_before: float,
    moment: float,
) -> Choice:
    query = _due_with_their_turns(connection.dialect.name, flow.in_order)
    due = {"row_name": row_name, "lane_name": line.lane, "level": line.priority}
    due |= {"earliest": not_before, "latest": moment}
    choice, width = Choice(), limit
    while True:
        rows = connection.execute(query, {**due, "width": width}).all()
        behind = [row for row in rows if not _has_its_turn(row)]
        blocking.move(connection, [row.id for row in behind], READY, blocking.PUT_BEHIND)
        choice.behind.update(row.order_key for row in behind)
        choice.rows = list(filter(_has_its_turn, rows))
        if flow.per_key:
            _keep_to_limits(connection, choice, flow, limit, moment)
        choice.is_unfinished = len(rows) == width and len(choice.rows) < limit
        if not choice.is_unfinished or width >= _WIDEST_LOOK:
            del choice.rows[limit:]
            return choice
        width = min(width * 8, _WIDEST_LOOK)


def _has_its_turn(row: Any) -> bool:
    """A job that was committed late waits for one that has begun, though its id is lower."""
    if row.order_key is None:
        return True
    return bool(row.job_id == row.holder if row.holder else row.id == row.head)


def _keep_to_limits(
    connection: sa.Connection, choice: Choice, flow: Flow, limit: int, moment: float
) -> None:
    wanted = {row.limit_key for row in choice.rows} - {None}
    choice.allowances = _allowances(connection, wanted, flow, moment)
    allowed: list[Any] = []
    blocked, put_off = [], {}
    for row in choice.rows:
        allowance = choice.allowances.get(row.limit_key, Allowance(1, 1, 0))
        if allowance.left and len(allowed) < limit:
            allowed.append(row)
            allowance.places -= 1
            allowance.starts -= 1
        elif allowance.left:
            continue
        elif allowance.places > 0 and row.limit_key not in put_off:
            # No job's end will wake this key, so one job waits for the time.
            put_off[row.limit_key] = (row.id, moment + allowance.next_start_in)
        else:
            blocked.append(row.id)
            choice.over_limit.add(row.limit_key)
    choice.rows = allowed
    blocking.move(connection, blocked, READY, blocking.PUT_OVER_LIMIT)
    if times := dict(put_off.values()):
        delay = blocking.changing(available_at=sa.case(times, value=_c.id))
        blocking.move(connection, list(times), READY, delay)


def _allowances(
    connection: sa.Connection, wanted: set[Any], flow: Flow, moment: float
) -> dict[str, Allowance]:
    query = sa.select(_c.limit_key).where(_c.limit_key.in_(wanted), _c.state.in_(RUNNING))
    running = Counter(connection.scalars(on_index(query, jobs, "shop_jobs_limit_key")))
    most, span = (flow.rate.starts, flow.rate.seconds) if flow.rate else (_UNLIMITED, 0)
    allowances = {
        key: Allowance((flow.concurrency or _UNLIMITED) - running[key], most, span)
        for key in wanted
    }
    if flow.rate:
        ours, until = starts.c.lane.in_(wanted), starts.c.counts_until
        connection.execute(sa.delete(starts).where(ours, until <= moment))
        counted = sa.select(starts.c.lane, sa.func.count(), sa.func.min(until)).where(ours)
        for key, used, first_free in connection.execute(counted.group_by(starts.c.lane)):
            allowances[key].starts -= used
            # A start that is yet to be reported counts for longer than it will.
            allowances[key].next_start_in = min(first_free - moment, span)
    holds = switches.times_of(connection, switches.KEY_HOLD, tables.switches.c.name.in_(wanted))
    for key, held_until in holds.items():
        allowance = allowances[key]
        # When a hold's time is up, one job finds out whether it can end.
        allowance.places, allowance.is_held = 1 - running[key], True
        if held_until > moment:
            allowance.starts, allowance.next_start_in = 0, held_until - moment
    return allowances
