"""Looking at `shop_jobs` without locking or changing it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from shop.brokers.claims import Counts
from shop.brokers.sql.table import INDEX, LAPSED, WAITING
from shop.db.database import Database
from shop.db.dialects import as_bytes, now, on_index, read_clock
from shop.db.tables import jobs

_c = jobs.c


class PollResult(NamedTuple):
    """Whether a queue has plain jobs that are due, lanes, and leases to recover now or soon."""

    due: bool
    lanes: bool
    expired: bool
    lapsed: bool


def _first(column: sa.Column[Any], *conditions: Any, **equal: Any) -> sa.Select[Any]:
    # Asking in the index's order keeps the planner on it, whatever its statistics say. The
    # columns that have one value are left out, or MariaDB would sort all the rows that match.
    order = [each for each in (_c.state, _c.lane, _c.available_at) if each.name not in equal]
    query = sa.select(column).filter_by(**equal).where(*conditions).order_by(*order)
    return on_index(query.limit(sa.literal_column("1")), jobs, INDEX)


def _due(row_name: str, lane: str) -> sa.Select[Any]:
    return _first(_c.id, _c.available_at <= now(), queue=row_name, state=WAITING, lane=lane)


def _lane_after(row_name: str, lane: str) -> sa.Select[Any]:
    return _first(_c.lane, _c.lane > lane, queue=row_name, state=WAITING)


class QueuePoller:
    """The one query of an idle worker, for all of its queues."""

    def __init__(self, row_names: Sequence[str]) -> None:
        self._row_names = row_names
        questions = [
            question.scalar_subquery()
            for name in row_names
            for question in (
                _due(name, ""),
                _lane_after(name, ""),
                _first(_c.id, _c.state > WAITING, _c.lease_until <= now(), queue=name),
                _first(_c.id, queue=name, state=LAPSED),
            )
        ]
        self.query = sa.select(*questions)

    def poll(self, database: Database) -> dict[str, PollResult]:
        found = [value is not None for value in database.ask(self.query)[0]]
        width = len(PollResult._fields)
        return {
            name: PollResult(*found[index * width : (index + 1) * width])
            for index, name in enumerate(self._row_names)
        }


def due_lanes(connection: sa.Connection, row_name: str) -> Iterator[str]:
    """Hops through the index from lane to lane, however many jobs wait in each."""
    lane: str | None = ""
    while lane := connection.scalar(_lane_after(row_name, lane or "")):
        if connection.scalar(_due(row_name, lane)) is not None:
            yield lane


def count_jobs(connection: sa.Connection) -> dict[str, Counts]:
    moment = read_clock(connection)
    unheld = _c.state == WAITING
    waiting = unheld & (_c.available_at <= moment)
    query = sa.select(
        _c.queue,
        sa.func.count(),
        sa.func.count(sa.case((unheld, 1))),
        sa.func.count(sa.case((waiting, 1))),
        sa.func.min(sa.case((waiting, _c.available_at))),
    ).group_by(_c.queue)
    counts = {
        name: Counts(due, free - due, total - free, moment - oldest if due else 0)
        for name, total, free, due, oldest in connection.execute(query)
    }
    # A dead worker's jobs are waiting, even if no worker is left to say so.
    for name, seen in counts.items():
        if seen.running:
            abandoned = sa.select(sa.func.count(), sa.func.min(_c.lease_until)).where(
                _c.queue == name, _c.state > WAITING, _c.lease_until <= moment
            )
            lost, since = connection.execute(abandoned).one()
            age = max(seen.oldest_seconds or 0, moment - since if lost else 0)
            counts[name] = Counts(seen.waiting + lost, seen.delayed, seen.running - lost, age)
    return counts


def oldest_due(connection: sa.Connection, row_name: str) -> float | None:
    """Of the jobs that are due, if there are any. It reads a few index entries, and counts none."""
    heads = [
        _first(_c.available_at, queue=row_name, state=WAITING, lane=lane)
        for lane in ["", *due_lanes(connection, row_name)]
    ]
    abandoned = sa.select(sa.func.min(_c.lease_until)).where(
        _c.queue == row_name, _c.state > WAITING
    )
    moment = read_clock(connection)
    times = [connection.scalar(query) for query in [*heads, abandoned]]
    return max((moment - at for at in times if at is not None and at <= moment), default=None)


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
