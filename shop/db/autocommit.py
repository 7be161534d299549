"""One statement, in one round trip: a plain `send`, a poll, a claim or a checkpoint.

They run on a few connections that are kept in autocommit. Whatever is unusual is left to
the caller's ordinary road, which knows how to wait, retry and explain.
"""

import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import sqlalchemy as sa

from shop.db.connections import (
    SPARES_KEPT_FOR,
    is_behind_a_pooler,
    open_connection,
    ping_if_in_doubt,
)
from shop.db.deadlines import Deadline, Silent, server_timeout

# A plan that was made while the queue was empty would scan it once it is full.
_PLANS_LAST = 2.0
# Idle connections. A worker adds one for each of its threads.
_USUALLY_KEPT = 2


class StatementResult(NamedTuple):
    rows: Sequence[Any]
    changed: int


class CutOff(Exception):
    """The connection broke during a write, which may or may not have happened."""


@dataclass(slots=True)
class _Kept:
    driver: Any
    used_at: float
    # None if it prepares no statements.
    planned_at: float | None = None

    def close(self) -> None:
        with suppress(Exception):
            self.driver.close()


class AutocommitConnections:
    def __init__(self, engine: sa.Engine) -> None:
        self.most_kept = _USUALLY_KEPT
        self._engine = engine
        self._dialect = engine.dialect
        self._compiled: dict[Any, tuple[Any, dict[str, Any]]] = {}
        self._idle: deque[_Kept] = deque()

    def run(
        self, statement: Any, values: Mapping[str, Any] | None = None
    ) -> StatementResult | None:
        """None if it has not run. Only a write has `values`."""
        sql, parameters = self._bind(statement, values)
        try:
            kept = self._borrow(tested=values is not None)
        except Silent:
            raise
        except Exception:
            return None
        driver, cursor = kept.driver, None
        try:
            with Deadline(driver, server_timeout.get()):
                if kept.planned_at and time.monotonic() > kept.planned_at + _PLANS_LAST:
                    driver.execute("DISCARD PLANS")
                    kept.planned_at = time.monotonic()
                cursor = driver.cursor()
                cursor.execute(sql, parameters)
                answer = StatementResult(
                    cursor.fetchall() if cursor.description else (), cursor.rowcount
                )
        except Silent:
            kept.close()
            raise
        except Exception as error:
            is_cut = cursor and self._dialect.is_disconnect(cast(Any, error), driver, cursor)
            kept.close()
            if is_cut and values is not None:
                raise CutOff(str(error)) from error
            return None
        self._give_back(kept)
        return answer

    def _bind(self, statement: Any, values: Mapping[str, Any] | None) -> tuple[str, Any]:
        if statement not in self._compiled:
            options = {"literal_binds": not values}
            compiled = statement.compile(dialect=self._dialect, compile_kwargs=options)
            self._compiled[statement] = compiled, dict(compiled.params)
        compiled, constants = self._compiled[statement]
        if not values:
            return compiled.string, ()
        given = {**constants, **values}
        if compiled.positional:
            return compiled.string, [given[name] for name in compiled.positiontup]
        return compiled.string, given

    def _borrow(self, tested: bool) -> _Kept:
        try:
            kept = self._idle.pop()
        except IndexError:
            return self._open()
        # A write that is cut cannot be tried again.
        if tested:
            try:
                ping_if_in_doubt(self._dialect, kept.driver, time.monotonic() - kept.used_at)
            except Exception:
                kept.close()
                self.let_go(close=True)
                return self._open()
        return kept

    def _give_back(self, kept: _Kept) -> None:
        kept.used_at, idle = time.monotonic(), self._idle
        idle.append(kept)
        with suppress(IndexError):
            has_a_spare = idle[0].used_at < kept.used_at - SPARES_KEPT_FOR
            if len(idle) > (1 if has_a_spare else self.most_kept):
                idle.popleft().close()

    def _open(self) -> _Kept:
        kept = _Kept(driver := open_connection(self._engine, "AUTOCOMMIT"), time.monotonic())
        if self._dialect.name == "sqlite":
            driver.execute("PRAGMA busy_timeout = 8")
        elif self._dialect.driver == "psycopg":
            with Deadline(driver, server_timeout.get()):
                if not is_behind_a_pooler(driver):
                    # Planning would be half of the server's work.
                    driver.prepare_threshold, kept.planned_at = 0, kept.used_at
        return kept

    def let_go(self, close: bool) -> None:
        with suppress(IndexError):
            while True:
                kept = self._idle.pop()
                if close:
                    kept.close()
