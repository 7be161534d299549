"""Signals that must reach every server: paused queues, modules turned off, and restarts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from shop.db.database import Database
from shop.db.dialects import now, upsert
from shop.db.tables import switches

PAUSED = "paused"
MODULE_OFF = "module-off"
TASK_SEEN = "task-seen"
_RESTART = "restart"
ALL_SWITCHES = sa.select(switches).where(switches.c.kind != TASK_SEEN)


@dataclass(frozen=True)
class Switches:
    paused: frozenset[str] = frozenset()
    modules_off: frozenset[str] = frozenset()
    restart_at: float = 0


def read_switches(database: Database) -> Switches:
    return switches_from(database.ask(ALL_SWITCHES))


def switches_from(rows: Sequence[Sequence[Any]]) -> Switches:
    return Switches(
        paused=frozenset(name for kind, name, _ in rows if kind == PAUSED),
        modules_off=frozenset(name for kind, name, _ in rows if kind == MODULE_OFF),
        restart_at=max((since for kind, _, since in rows if kind == _RESTART), default=0),
    )


def times_of(connection: sa.Connection, kind: str) -> dict[str, float]:
    query = sa.select(switches.c.name, switches.c.since).filter_by(kind=kind)
    return {name: since for name, since in connection.execute(query)}


def set_switch(connection: sa.Connection, kind: str, name: str, on: bool) -> None:
    if on:
        upsert(connection, switches, {"kind": kind, "name": name, "since": now()})
    else:
        connection.execute(sa.delete(switches).filter_by(kind=kind, name=name))


def request_restart(connection: sa.Connection) -> None:
    set_switch(connection, _RESTART, "workers", True)
