"""Counting and reading the jobs in `shop_jobs`, for people and for alerts."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from shop.brokers.claims import RANKS, QueueCounts
from shop.brokers.sql.polling import due_lines
from shop.brokers.sql.table import BEHIND, INDEX, OVER_LIMIT, READY, UNSTARTED
from shop.db.dialects import as_bytes, count_some, distinct_values, now, on_index, read_clock
from shop.db.tables import jobs

_c = jobs.c


def count_jobs(connection: sa.Connection) -> dict[str, QueueCounts]:
    moment = read_clock(connection)
    unheld = _c.state <= READY
    waiting = unheld & (_c.available_at <= now())
    query = sa.select(
        _c.queue,
        sa.func.count(),
        sa.func.count(sa.case((unheld, 1))),
        sa.func.count(sa.case((waiting, 1))),
        # A job behind an earlier one is no sign of a stalled queue. That one is, if it is due.
        sa.func.min(sa.case((waiting & (_c.state != BEHIND), _c.available_at))),
    ).group_by(_c.queue)
    counts = {
        name: QueueCounts(due, free - due, total - free, max(0, moment - oldest) if oldest else 0)
        for name, total, free, due, oldest in connection.execute(query)
    }
    # A dead worker's jobs are waiting, even if no worker is left to say so.
    for name, seen in counts.items():
        if seen.running:
            abandoned = sa.select(sa.func.count(), sa.func.min(_c.lease_until)).where(
                _c.queue == name, _c.state > READY, _c.lease_until <= moment
            )
            lost, since = connection.execute(abandoned).one()
            age = max(seen.oldest_seconds or 0, moment - since if lost else 0)
            counts[name] = QueueCounts(seen.waiting + lost, seen.delayed, seen.running - lost, age)
    return counts


def count_up_to(connection: sa.Connection, cap: int) -> dict[str, QueueCounts]:
    """As `count_jobs`, but each count stops soon after `cap`, so a million take no longer."""
    # Each statement's own time, or a job that is sent meanwhile would count as delayed.
    moment = now()

    def count(*conditions: Any) -> int:
        some = on_index(sa.select(_c.state).where(*conditions), jobs, INDEX)
        return count_some(connection, some, cap)

    counts = {}
    for name in distinct_values(connection, _c.queue):
        held = (_c.queue == name, _c.state > READY)
        waiting, delayed = count(*held, _c.lease_until <= moment), 0
        for state in UNSTARTED:
            group = (_c.queue == name, _c.state == state)
            for lane in distinct_values(connection, _c.lane, *group):
                in_lane = (*group, _c.lane == lane)
                for priority in distinct_values(connection, _c.priority, *in_lane):
                    waiting += count(*in_lane, _c.priority == priority, _c.available_at <= moment)
                    delayed += count(*in_lane, _c.priority == priority, _c.available_at > moment)
        running = count(*held, _c.lease_until > moment)
        counts[name] = QueueCounts(waiting, delayed, running, oldest_due(connection, name) or 0)
    return counts


def oldest_due(connection: sa.Connection, row_name: str) -> float | None:
    """Of the jobs that are due, if there are any. It reads a few index entries, and counts none."""
    times: list[Any] = [due_at for _, due_at in due_lines(connection.execute, row_name)]
    times += oldest_over_limit(connection, row_name).values()
    abandoned = sa.select(sa.func.min(_c.lease_until)).where(_c.queue == row_name, _c.state > READY)
    times.append(connection.scalar(abandoned))
    moment = read_clock(connection)
    return max((moment - at for at in times if at is not None and at <= moment), default=None)


def oldest_over_limit(connection: sa.Connection, row_name: str) -> dict[str, float]:
    """For each lane with jobs that wait for their key's limit, when the first fell due."""
    blocked = (_c.queue == row_name, _c.state == OVER_LIMIT)
    first = on_index(sa.select(_c.available_at).where(*blocked), jobs, INDEX)
    first = first.order_by(_c.available_at).limit(1)
    heads = {
        lane: [connection.scalar(first.filter_by(lane=lane, priority=each)) for each in RANKS]
        for lane in distinct_values(connection, _c.lane, *blocked)
    }
    return {lane: min(filter(None, times)) for lane, times in heads.items() if any(times)}


def stored_bodies(
    connection: sa.Connection, *conditions: Any, most: int | None = None
) -> Iterator[tuple[str, bytes]]:
    """Every job's `queue` column and body, streamed."""
    query = (
        sa.select(_c.queue, as_bytes(_c.body))
        .where(*conditions)
        .limit(most)
        .execution_options(yield_per=50)
    )
    with connection.execute(query) as rows:
        yield from ((row_name, body) for row_name, body in rows)
