"""Each actor's outcomes and times, added up by the minute. No job has a row of its own here."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from shop.db.dialects import now, read_clock, upsert
from shop.db.tables import BUCKETS, actor_minutes

_c = actor_minutes.c
_TOTALS = 0
_KEPT_MINUTES = 7 * 24 * 60
OUTCOMES = ("done", "retried", "failed")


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
    wait: Histogram = field(default_factory=Histogram)
    run: Histogram = field(default_factory=Histogram)


def add_measures(connection: sa.Connection, by_actor: Mapping[str, Measures]) -> None:
    if not by_actor:
        return
    minute = int(read_clock(connection) // 60)
    # In one order, so that two workers cannot deadlock.
    for actor, seen in sorted(by_actor.items()):
        values = {name: getattr(seen, name) for name in OUTCOMES}
        values |= seen.wait.as_columns("wait") | seen.run.as_columns("run")
        if sums := {name: _c[name] + value for name, value in values.items() if value}:
            for each in (_TOTALS, minute):
                upsert(connection, actor_minutes, {"minute": each, "actor": actor, **values}, sums)


def read_measures(connection: sa.Connection, minutes: int | None = None) -> dict[str, Measures]:
    """Of the last minutes or, with none given, of all time."""
    span = _c.minute == _TOTALS
    if minutes:
        span = _c.minute > int(read_clock(connection) // 60) - minutes
    sums = [sa.func.sum(each).label(each.name) for each in _c if not each.primary_key]
    query = sa.select(_c.actor, *sums).where(span).group_by(_c.actor).order_by(_c.actor)
    return {
        row["actor"]: Measures(
            int(row["done"]),
            int(row["retried"]),
            int(row["failed"]),
            Histogram.from_columns(row, "wait"),
            Histogram.from_columns(row, "run"),
        )
        for row in connection.execute(query).mappings()
    }


def purge_minutes(connection: sa.Connection) -> None:
    old = (_c.minute > _TOTALS) & (_c.minute < now() / 60 - _KEPT_MINUTES)
    connection.execute(sa.delete(actor_minutes).where(old))
