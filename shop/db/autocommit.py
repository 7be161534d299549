"""One statement, in one round trip: a plain `send`, and an idle worker's questions.

They run on a few connections that are kept in autocommit. Whatever is unusual is left to
the caller's ordinary road, which knows how to wait, retry and explain.
"""

import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

import sqlalchemy as sa

from shop.db.connections import open_connection, ping
from shop.db.deadlines import Deadline, Silent, patience

_KEPT = 2
# A write that is cut cannot be tried again, so a connection that has rested is tested first.
_TRUSTED_FOR = 0.02


class CutOff(Exception):
    """The connection broke during a write, which may or may not have happened."""


class AutocommitConnections:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        self._dialect = engine.dialect
        self._compiled: dict[Any, Any] = {}
        self._idle: deque[tuple[Any, float]] = deque()

    def run(self, statement: Any, values: Mapping[str, Any] | None = None) -> list[Any] | None:
        """Its rows, or None if it has not run. Only a write has `values`."""
        sql, parameters = self._bind(statement, values)
        try:
            driver = self._borrow(tested=values is not None)
        except Silent:
            raise
        except Exception:
            return None
        cursor = None
        try:
            with Deadline(driver, patience.get()):
                cursor = driver.cursor()
                cursor.execute(sql, parameters)
                rows = cursor.fetchall() if values is None else []
        except Silent:
            self._close(driver)
            raise
        except Exception as error:
            is_cut = cursor and self._dialect.is_disconnect(cast(Any, error), driver, cursor)
            self._close(driver)
            if is_cut and values is not None:
                raise CutOff(str(error)) from error
            return None
        if len(self._idle) < _KEPT:
            self._idle.append((driver, time.monotonic()))
        else:
            self._close(driver)
        return list(rows)

    def _bind(self, statement: Any, values: Mapping[str, Any] | None) -> tuple[str, Any]:
        if statement not in self._compiled:
            options = (
                {"column_keys": list(values)}
                if values
                else {"compile_kwargs": {"literal_binds": True}}
            )
            self._compiled[statement] = statement.compile(dialect=self._dialect, **options)
        compiled = self._compiled[statement]
        if values and compiled.positional:
            return compiled.string, [values[name] for name in compiled.positiontup]
        return compiled.string, values or ()

    def _borrow(self, tested: bool) -> Any:
        try:
            driver, last_used = self._idle.pop()
        except IndexError:
            return self._open()
        if tested and time.monotonic() - last_used > _TRUSTED_FOR:
            try:
                ping(self._dialect, driver)
            except Exception:
                self._close(driver)
                self.let_go(close=True)
                return self._open()
        return driver

    def _open(self) -> Any:
        driver = open_connection(self._engine, "AUTOCOMMIT")
        if self._dialect.name == "sqlite":
            driver.execute("PRAGMA busy_timeout = 8")
        return driver

    def _close(self, driver: Any) -> None:
        with suppress(Exception):
            driver.close()

    def let_go(self, close: bool) -> None:
        with suppress(IndexError):
            while True:
                driver, _ = self._idle.pop()
                if close:
                    self._close(driver)
