"""Signals that must reach every server: paused queues, modules turned off, and restarts."""

from dataclasses import dataclass

import sqlalchemy as sa

from shop.db.dialects import now, upsert
from shop.db.tables import switches

PAUSED = "paused"
MODULE_OFF = "module-off"
_RESTART = "restart"
_ALL = sa.select(switches)


@dataclass(frozen=True)
class Switches:
    paused: frozenset[str] = frozenset()
    modules_off: frozenset[str] = frozenset()
    restart_at: float = 0


def read_switches(connection: sa.Connection) -> Switches:
    rows = connection.execute(_ALL).all()
    return Switches(
        paused=frozenset(row.name for row in rows if row.kind == PAUSED),
        modules_off=frozenset(row.name for row in rows if row.kind == MODULE_OFF),
        restart_at=max((row.since for row in rows if row.kind == _RESTART), default=0),
    )


def set_switch(connection: sa.Connection, kind: str, name: str, on: bool) -> None:
    if on:
        upsert(connection, switches, {"kind": kind, "name": name, "since": now()})
    else:
        connection.execute(sa.delete(switches).filter_by(kind=kind, name=name))


def request_restart(connection: sa.Connection) -> None:
    set_switch(connection, _RESTART, "workers", True)
