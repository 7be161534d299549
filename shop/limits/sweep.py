"""Moving on the keys that a race or a crash has left stuck."""

from functools import partial
from typing import Any

import sqlalchemy as sa

from shop.brokers.sql.table import BEHIND, OVER_LIMIT
from shop.db.database import SHORT_LOCK_WAIT
from shop.db.dialects import on_index
from shop.db.tables import jobs, key_holders
from shop.host.runtime import Runtime
from shop.limits import blocking
from shop.records.finding import still_known

# So many rows of each kind of key are looked at in one go, however many are blocked.
_ROWS = 300
_c, _h = jobs.c, key_holders.c


class KeySweep:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._database = runtime.database
        # Where each kind of key goes on next time.
        self._after = {BEHIND: "", OVER_LIMIT: ""}

    def go_on(self) -> None:
        if blocked := self._next_keys(_c.order_key, BEHIND):
            self._free_keys_of_vanished_jobs(blocked)
            self._database.atomically(
                partial(blocking.wake_next_in_order, keys=blocked), SHORT_LOCK_WAIT
            )
        if blocked := self._next_keys(_c.limit_key, OVER_LIMIT):
            self._database.atomically(
                partial(blocking.wake_over_limit, keys=blocked, only_if_idle=True), SHORT_LOCK_WAIT
            )

    def _next_keys(self, column: Any, state: int) -> set[str]:
        query = sa.select(column, _c.state).where(column > self._after[state]).order_by(column)
        query = on_index(query.limit(_ROWS), jobs, f"shop_jobs_{column.name}")
        with self._database.read() as connection:
            rows = connection.execute(query).all()
        has_more = len(rows) == _ROWS
        self._after[state] = rows[-1][0] if has_more else ""
        # The last key may have blocked rows beyond those that were read.
        return {key for key, its_state in rows if its_state == state} | {self._after[state]} - {""}

    def _free_keys_of_vanished_jobs(self, blocked: set[str]) -> None:
        with self._database.read() as connection:
            holders = set(connection.scalars(sa.select(_h.job_id).where(_h.order_key.in_(blocked))))
        if gone := holders - still_known(self._runtime, holders):
            self._database.atomically(
                partial(blocking.let_go_of_keys, job_ids=gone), SHORT_LOCK_WAIT
            )
