"""This process's view of the switches, fresh to half a second, so that `send` rarely asks."""

import time
from contextlib import suppress

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from shop.db.database import Database
from shop.db.deadlines import waiting_at_most
from shop.errors import ShopError
from shop.host.switches import ALL_SWITCHES, Switches, read_switches, switches_from

FRESH_FOR = 0.5
_TIMEOUT = _FRESH_HOLD = 2.0


class SwitchCache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.last_read = Switches()
        self._stale_at = 0.0
        # A worker refreshes from one thread, so that its jobs never wait for this.
        self.refreshed_elsewhere = False
        self._fresh_holds: dict[str, float] = {}

    @property
    def is_stale(self) -> bool:
        return not (self.refreshed_elsewhere or time.monotonic() < self._stale_at)

    def current(self, on: Connection | None = None) -> Switches:
        """`on` is a caller's connection, to be asked in place of one of ours."""
        if self.is_stale:
            started = time.monotonic()
            if on:
                self.last_read = switches_from(on.execute(ALL_SWITCHES).all())
            # An in-memory database has a single connection, and the caller may be using it.
            elif not self._database.is_in_memory:
                # Without tables nothing is off. In an outage the last answer stands.
                with suppress(ShopError, SQLAlchemyError), waiting_at_most(_TIMEOUT):
                    self.refresh()
            waited = time.monotonic() - started
            self._stale_at = started + (FRESH_FOR if waited < 1 else waited + 30)
        return self.last_read

    def note_hold(self, name: str, seconds: float) -> None:
        """A hold counts here at once, for the moment until it is written and read back."""
        moment = time.monotonic()
        others = {each: until for each, until in self._fresh_holds.items() if until > moment}
        self._fresh_holds = others | {name: moment + min(seconds, _FRESH_HOLD)}

    def has_fresh_hold(self, *names: str | None) -> bool:
        holds = self._fresh_holds
        return bool(holds) and any(time.monotonic() < holds.get(each or "", 0) for each in names)

    def refresh(self) -> Switches:
        self.last_read = read_switches(self._database)
        return self.last_read
