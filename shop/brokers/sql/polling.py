"""Finding out which jobs are due, without locking or changing a row.

While some old transaction is open, the database keeps every deleted job in the index,
and a look from the start of a queue walks them all. When that gets slow, looks and
claims start from the last job that was seen. A full look still comes every second or
few, for the jobs that were committed late or handed back, and for expired leases.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from shop.brokers.claims import NORMAL, RANKS, Claim, Line
from shop.brokers.sql.table import INDEX, LAPSED, READY
from shop.db.database import Database
from shop.db.dialects import now, on_index
from shop.db.tables import jobs

_c = jobs.c
_SLOW = 0.01
_SHORTEST_REST, _LONGEST_REST = 1.0, 5.0


class PollResult(NamedTuple):
    # The lines that have due jobs.
    due: list[Line]
    has_expired_leases: bool = False
    # Nothing else is due, or about to be recovered. Only a full look can tell.
    is_all: bool = False


def _first(column: sa.Column[Any], *conditions: Any, **equal: Any) -> sa.Select[Any]:
    # Asking in the index's order keeps the planner on it, whatever its statistics say. The
    # columns that have one value are left out, or MariaDB would sort all the rows that match.
    order = [
        each for each in (_c.state, _c.lane, _c.priority, _c.available_at) if each.name not in equal
    ]
    query = sa.select(column).filter_by(**equal).where(*conditions).order_by(*order)
    return on_index(query.limit(sa.literal_column("1")), jobs, INDEX)


def first_due(row_name: str, line: Line, not_before: Any = 0) -> sa.Select[Any]:
    in_time = _c.available_at.between(not_before, now())
    return _first(_c.available_at, in_time, queue=row_name, state=READY, **line._asdict())


@lru_cache(maxsize=8)
def _first_due_of_each(lines: tuple[tuple[str, Line], ...]) -> sa.Select[Any]:
    questions = (
        first_due(*line, sa.bindparam(f"start_{number}")) for number, line in enumerate(lines)
    )
    return sa.select(*(each.scalar_subquery() for each in questions))


def _lane_after(row_name: str, lane: str) -> sa.Select[Any]:
    return _first(_c.lane, _c.lane > lane, queue=row_name, state=READY)


@lru_cache(maxsize=1000)
def _heads_of(row_name: str, lane: str) -> sa.Select[Any]:
    """The first due job of each priority, and the next lane."""
    questions = [first_due(row_name, Line(lane, each)) for each in RANKS]
    return sa.select(
        *(each.scalar_subquery() for each in (*questions, _lane_after(row_name, lane)))
    )


def due_lines(ask: Callable[[Any], Iterable[Any]], row_name: str) -> Iterator[tuple[Line, float]]:
    """Each with its first job's time. It hops from lane to lane, however many wait in each."""
    lane: str | None = ""
    while lane is not None:
        (row,) = ask(_heads_of(row_name, lane))
        for priority, due_at in zip(RANKS, row[:-1], strict=True):
            if due_at is not None:
                yield Line(lane, priority), due_at
        lane = row[-1]


class QueuePoller:
    def __init__(self, row_names: Sequence[str]) -> None:
        self._row_names = row_names
        questions = [
            question.scalar_subquery()
            for name in row_names
            for question in (
                first_due(name, Line()),
                _first(_c.id, _c.priority > NORMAL, queue=name, state=READY, lane=""),
                _lane_after(name, ""),
                _first(_c.id, _c.state > READY, _c.lease_until <= now(), queue=name),
                _first(_c.id, queue=name, state=LAPSED),
            )
        ]
        # The one query of an idle worker, for all of its queues.
        self.query = sa.select(now(), *questions)
        # For each queue and line, the time before which no job is known to be due.
        self._starts: dict[tuple[str, Line], float] = {}
        self._next_full_look = 0.0
        self._last_full_took = self._last_short_took = 0.0
        self._was_slow_twice = False

    def not_before(self, row_name: str, line: Line) -> float:
        return self._starts.get((row_name, line), 0) if self._next_full_look else 0

    def note_claimed(self, row_name: str, line: Line, claims: Sequence[Claim]) -> None:
        if claims:
            self._starts[row_name, line] = claims[-1].due_at

    def poll(self, database: Database) -> dict[str, PollResult]:
        began = time.monotonic()
        if began < self._next_full_look:
            results = self._look_ahead(database)
            self._last_short_took = time.monotonic() - began
            # With nothing to do, there is time to see whether one slow look was a hiccup.
            if not (self._was_slow_twice or any(each.due for each in results.values())):
                self._next_full_look = 0
            return results
        results = self._look_in_full(database)
        self._plan_next_full_look(time.monotonic() - began)
        return results

    def _plan_next_full_look(self, took: float) -> None:
        # A look that is a little slow once is a hiccup, and a distant server makes all slow.
        usual = max(min(took, self._last_full_took), took / 2 if took > _SLOW * 10 else 0)
        self._was_slow_twice, self._last_full_took = self._last_full_took > _SLOW, took
        rest = min(_LONGEST_REST, max(_SHORTEST_REST, usual * 15))
        is_slow = usual > _SLOW + 2 * self._last_short_took
        self._next_full_look = time.monotonic() + rest if is_slow else 0
        # So that a short look which happened to be slow is not the measure for ever.
        self._last_short_took *= 0.95

    def _look_in_full(self, database: Database) -> dict[str, PollResult]:
        moment, *answers = database.ask(self.query)[0]
        self._starts = dict.fromkeys(self._starts, float(moment) - 1)
        results = {}
        for index, name in enumerate(self._row_names):
            first, a_priority, a_lane, expired, lapsed = answers[index * 5 : index * 5 + 5]
            heads = {} if first is None else {Line(): first}
            if a_priority is not None or a_lane is not None:
                heads.update(due_lines(database.ask, name))
            self._starts |= {(name, Line("", each)): float(moment) - 1 for each in RANKS}
            self._starts |= {(name, line): due_at for line, due_at in heads.items()}
            is_all = expired is None and lapsed is None
            results[name] = PollResult(list(heads), expired is not None, is_all)
        return results

    def _look_ahead(self, database: Database) -> dict[str, PollResult]:
        starts = list(self._starts.items())
        times = {f"start_{number}": start for number, (_, start) in enumerate(starts)}
        with database.read() as connection:
            heads = connection.execute(_first_due_of_each(tuple(self._starts)), times).one()
        results = {name: PollResult([]) for name in self._row_names}
        for ((name, line), _), due_at in zip(starts, heads, strict=True):
            if due_at is not None:
                self._starts[name, line] = due_at
                results[name].due.append(line)
        return results
