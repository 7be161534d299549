"""Each actor's outcomes and times, added up by the minute. No job has a row of its own here."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from shop.db.dialects import greater, now, read_clock, upsert
from shop.db.tables import BUCKETS, actor_minutes

_c = actor_minutes.c
_TOTALS = 0
OLD_MINUTES = (_c.minute > _TOTALS) & (_c.minute < now() / 60 - 7 * 24 * 60)
OUTCOMES = ("done", "retried", "failed", "expired")


@dataclass(slots=True)
class Histogram:
    counts: list[int] = field(default_factory=lambda: [0] * len(BUCKETS))
    seconds: float = 0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKETS, seconds)] += 1
        self.seconds += seconds

    @property
    def mean(self) -> float | None:
        return self.seconds / count if (count := sum(self.counts)) else None

    def as_columns(self, kind: str) -> dict[str, float]:
        counts = {f"{kind}_{number}": count for number, count in enumerate(self.counts)}
        return {**counts, f"{kind}_seconds": self.seconds}

    @classmethod
    def from_columns(cls, row: Any, kind: str) -> "Histogram":
        counts = [int(row[f"{kind}_{number}"]) for number in range(len(BUCKETS))]
        return cls(counts, row[f"{kind}_seconds"])


@dataclass(slots=True)
class Measures:
    done: int = 0
    retried: int = 0
    failed: int = 0
    expired: int = 0
    wait: Histogram = field(default_factory=Histogram)
    run: Histogram = field(default_factory=Histogram)
    # Seconds, of the attempts that succeeded.
    longest_run: float = 0
    # Since the last success.
    failures_in_a_row: int = 0
    # Seconds until the latest retry that was planned.
    retry_in: float = 0


def add_measures(connection: sa.Connection, by_actor: Mapping[str, Measures]) -> None:
    if not by_actor:
        return
    minute = int(read_clock(connection) // 60)
    # In one order, so that two workers cannot deadlock.
    for actor, seen in sorted(by_actor.items()):
        values = {name: getattr(seen, name) for name in OUTCOMES}
        values |= seen.wait.as_columns("wait") | seen.run.as_columns("run")
        if not (sums := {name: _c[name] + value for name, value in values.items() if value}):
            continue
        due_at = now() + seen.retry_in if seen.retry_in else 0
        first = {"longest_run": seen.longest_run, "retry_due_at": due_at}
        later = {name: greater(_c[name], value) for name, value in first.items()}
        first["failures_in_a_row"] = seen.failures_in_a_row
        later["failures_in_a_row"] = seen.failures_in_a_row + (
            0 if seen.done else _c.failures_in_a_row
        )
        row = {"actor": actor, **values}
        upsert(connection, actor_minutes, row | first | {"minute": _TOTALS}, sums | later)
        upsert(connection, actor_minutes, row | {"minute": minute}, sums)


def read_measures(connection: sa.Connection, minutes: int | None = None) -> dict[str, Measures]:
    """Of the last minutes or, with none given, of all time."""
    moment = read_clock(connection)
    span = _c.minute > int(moment // 60) - minutes if minutes else _c.minute == _TOTALS
    sums = [sa.func.sum(each).label(each.name) for each in _c if not each.primary_key]
    query = sa.select(_c.actor, *sums).where(span).group_by(_c.actor).order_by(_c.actor)
    return {
        row["actor"]: Measures(
            int(row["done"]),
            int(row["retried"]),
            int(row["failed"]),
            int(row["expired"]),
            Histogram.from_columns(row, "wait"),
            Histogram.from_columns(row, "run"),
            row["longest_run"],
            int(row["failures_in_a_row"]),
            row["retry_due_at"] - moment,
        )
        for row in connection.execute(query).mappings()
    }


def recent_activity(connection: sa.Connection, hours: int) -> list[tuple[int, int, int]]:
    """The start of each of the last hours, with its done and failed jobs."""
    first = int(read_clock(connection) // 3600) - hours + 1
    hour = (_c.minute // sa.literal_column("60", sa.Integer)).label("hour")
    query = sa.select(hour, sa.func.sum(_c.done), sa.func.sum(_c.failed))
    rows = connection.execute(query.where(_c.minute >= first * 60).group_by(hour))
    counts = {int(hour): (int(done), int(failed)) for hour, done, failed in rows}
    return [(hour * 3600, *counts.get(hour, (0, 0))) for hour in range(first, first + hours)]
