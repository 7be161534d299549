"""Sharing SQLite's one write lock, without changing the options of a host's engine."""

import sqlite3
import threading
import time
from typing import Any

from sqlalchemy import Connection, Engine, event

from shop.errors import DatabaseDown, Locked, ShopError

_REMEDY = (
    "Commit first, or put the job in that transaction: actor.using(session).send(...), "
    "or shop.transaction()."
)


def driver_of(connection: Connection) -> sqlite3.Connection | None:
    driver = connection.connection.dbapi_connection
    return driver if isinstance(driver, sqlite3.Connection) else None


class WriteLock:
    def __init__(self, *engines: Engine) -> None:
        # Each lent connection's thread, and its count of changes at the time.
        self._lent: dict[Any, tuple[int, int]] = {}
        for engine in engines:
            event.listen(engine, "checkout", self._note_lent)
            event.listen(engine, "checkin", self._note_returned)
            event.listen(engine, "detach", self._note_returned)

    def _note_lent(self, driver: sqlite3.Connection, record: Any, _proxy: Any) -> None:
        self._lent[record] = (threading.get_ident(), driver.total_changes)

    def _note_returned(self, _driver: Any, record: Any) -> None:
        self._lent.pop(record, None)

    def acquire(self, driver: sqlite3.Connection, lock_wait: float) -> None:
        """Begin as a writer: one that reads first fails at its first write, without waiting."""
        give_up_at = time.monotonic() + lock_wait
        (own_timeout,) = driver.execute("PRAGMA busy_timeout").fetchone()
        # SQLite's own wait slows to a try every 100 ms, and loses to any busy neighbour.
        driver.execute("PRAGMA busy_timeout = 8")
        try:
            while not _try_to_begin(driver):
                if self._held_by_this_thread():
                    raise ShopError(
                        "SQLite allows one writer, and this code's own open transaction holds "
                        f"the lock. {_REMEDY}"
                    )
                if time.monotonic() > give_up_at:
                    raise Locked(
                        f"The SQLite database stayed locked for {lock_wait:g} seconds, by another "
                        f"process or by this code's own open transaction. If it is yours: {_REMEDY}"
                    )
        finally:
            driver.execute(f"PRAGMA busy_timeout = {own_timeout}")

    def _held_by_this_thread(self) -> bool:
        for record, (thread, changes) in self._lent.copy().items():
            driver = record.dbapi_connection
            if thread != threading.get_ident() or driver is None:
                continue
            if driver.in_transaction and driver.total_changes > changes:
                return True
        return False


def _try_to_begin(driver: sqlite3.Connection) -> bool:
    try:
        driver.execute("BEGIN IMMEDIATE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
            raise DatabaseDown(f"The SQLite database cannot be written: {error}.") from error
        return False
    return True
