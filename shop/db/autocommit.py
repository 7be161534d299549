"""One statement, in one round trip: a plain `send`, and an idle worker's questions.

They run on a few connections that are kept in autocommit, outside the pool, so
that a host's own connections keep their options. Whatever is unusual is left to
the caller's ordinary road, which knows how to wait, retry and explain.
"""

import os
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

import sqlalchemy as sa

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
        self._process = os.getpid()
        sa.event.listen(engine, "engine_disposed", self._let_go)

    def run(self, statement: Any, values: Mapping[str, Any] | None = None) -> list[Any] | None:
        """Its rows, or None if it has not run. Only a write has `values`."""
        # A host with another pool has its reasons to keep no connection, or only one.
        if not isinstance(self._engine.pool, sa.QueuePool):
            return None
        sql, parameters = self._bind(statement, values)
        driver = None
        try:
            driver = self._borrow(tested=values is not None)
            cursor = driver.cursor()
        except Exception:
            self._close(driver)
            return None
        try:
            cursor.execute(sql, parameters)
            rows = cursor.fetchall() if values is None else []
        except Exception as error:
            is_cut = self._dialect.is_disconnect(cast(Any, error), driver, cursor)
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
            self._dialect.do_ping(driver)
        return driver

    def _open(self) -> Any:
        lent = self._engine.raw_connection()
        lent.detach()
        driver: Any = lent.dbapi_connection
        driver.rollback()
        if self._dialect.name == "sqlite":
            driver.execute("PRAGMA busy_timeout = 8")
        self._dialect.set_isolation_level(driver, "AUTOCOMMIT")
        return driver

    def _close(self, driver: Any) -> None:
        with suppress(Exception):
            driver.close()

    def _let_go(self, _engine: sa.Engine) -> None:
        idle, self._idle = self._idle, deque()
        # After a fork they are the parent's, and closing one would end its session.
        if self._process == os.getpid():
            for driver, _ in idle:
                self._close(driver)
        self._process = os.getpid()
