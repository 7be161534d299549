"""Signals that must reach every server: pauses, holds, restarts, and requests to stop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from shop.db.database import Database
from shop.db.dialects import now, upsert
from shop.db.tables import switches

PAUSED = "paused"
MODULE_OFF = "module-off"
# Of a job that is asked to stop, and of an actor that is held back until the row's time.
STOP, HOLD = "stop", "hold"
# The same for the jobs with one `per` value. There may be thousands, so only claims read these.
KEY_HOLD = "key-hold"
TASK_SEEN = "task-seen"
# When `shop schedule run` was last called.
SCHEDULE_RUN = "schedule-run"
# A queue that the shop had under 0.2.0, whose keys were made of its name too.
KEY_QUEUE = "key-queue"
_RESTART = "restart"
ALL_SWITCHES = sa.select(switches).where(
    sa.or_(*(switches.c.kind == each for each in (PAUSED, MODULE_OFF, STOP, HOLD, _RESTART)))
)
_SINCE = sa.select(switches.c.since).filter_by(kind=sa.bindparam("kind"), name=sa.bindparam("name"))


@dataclass(frozen=True)
class Switches:
    paused: frozenset[str] = frozenset()
    modules_off: frozenset[str] = frozenset()
    restart_at: float = 0
    # When each of these jobs was asked to stop.
    stops: Mapping[str, float] = field(default_factory=dict)
    held_actors: frozenset[str] = frozenset()


def read_switches(database: Database) -> Switches:
    return switches_from(database.ask(ALL_SWITCHES))


def switches_from(rows: Sequence[Sequence[Any]]) -> Switches:
    return Switches(
        paused=frozenset(name for kind, name, _ in rows if kind == PAUSED),
        modules_off=frozenset(name for kind, name, _ in rows if kind == MODULE_OFF),
        restart_at=max((since for kind, _, since in rows if kind == _RESTART), default=0),
        stops={name: since for kind, name, since in rows if kind == STOP},
        held_actors=frozenset(name for kind, name, _ in rows if kind == HOLD),
    )


def times_of(connection: sa.Connection, kind: str, *only: Any) -> dict[str, float]:
    query = sa.select(switches.c.name, switches.c.since).filter_by(kind=kind).where(*only)
    return {name: since for name, since in connection.execute(query)}


def time_of(connection: sa.Connection, kind: str, name: str) -> float | None:
    since: float | None = connection.scalar(_SINCE, {"kind": kind, "name": name})
    return since


def hold(connection: sa.Connection, kind: str, name: str, seconds: float) -> None:
    upsert(connection, switches, {"kind": kind, "name": name, "since": now() + seconds})


def end_the_wait_of(connection: sa.Connection, kind: str, name: str) -> None:
    connection.execute(sa.update(switches).filter_by(kind=kind, name=name).values(since=now()))


def set_switch(connection: sa.Connection, kind: str, name: str, on: bool) -> None:
    if on:
        upsert(connection, switches, {"kind": kind, "name": name, "since": now()})
    else:
        connection.execute(sa.delete(switches).filter_by(kind=kind, name=name))


def request_restart(connection: sa.Connection) -> None:
    set_switch(connection, _RESTART, "workers", True)
