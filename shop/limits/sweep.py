"""Moving on the keys and the batches that a race, a crash or an older release has left stuck."""

from functools import partial
from typing import Any

import sqlalchemy as sa

from shop.batches import rows
from shop.brokers.sql.table import BEHIND, OVER_LIMIT, WAITING
from shop.db.dialects import now, on_index
from shop.db.tables import batches as batch_rows
from shop.db.tables import jobs, key_holders
from shop.host.runtime import Runtime
from shop.limits import blocking
from shop.limits.strays import move_strays
from shop.records.cancelling import BATCH_REASON, MOST_IN_ONE_GO, cancel_waiting, give_up_batch
from shop.records.finding import still_known
from shop.records.store import CANCELLED, DAY, RUNNING

# So many rows of each kind of key are looked at in one go, however many are blocked.
_ROWS = 300
_OPEN_FOR = 3600
_c, _h, _b = jobs.c, key_holders.c, batch_rows.c


class Sweep:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._database = runtime.database
        # Where each kind of key goes on next time.
        self._after = {BEHIND: "", OVER_LIMIT: ""}

    def go_on(self) -> None:
        if blocked := self._next_keys(_c.order_key, BEHIND):
            self._free_keys_of_vanished_jobs(blocked)
            self._database.atomically(partial(blocking.wake_next_in_order, keys=blocked), 1)
        if blocked := self._next_keys(_c.limit_key, OVER_LIMIT):
            self._database.atomically(
                partial(blocking.wake_over_limit, keys=blocked, only_if_idle=True), 1
            )
        self._end_batches()
        self._empty_cancelled_batches()
        move_strays(self._runtime)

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
            self._database.atomically(partial(blocking.let_go_of_keys, job_ids=gone), 1)

    def _end_batches(self) -> None:
        long_ago = now() - _OPEN_FOR
        sent_lately = rows.has_jobs.where(_c.queued_at > long_ago)
        is_idle = (_b.state == rows.OPEN) & (_b.last_sent_at < long_ago) & ~sent_lately
        is_over = (_b.state == RUNNING) & ~rows.has_jobs
        with self._database.read() as connection:
            idle = connection.execute(sa.select(_b.id, _b.job_id).where(is_idle)).all()
            over = list(connection.scalars(sa.select(_b.id).where(is_over)))
        owners = still_known(self._runtime, [job_id for _, job_id in idle if job_id])
        for batch_id, job_id in idle:
            if job_id not in owners:
                self._database.atomically(partial(self._give_up, batch_id, job_id), 1)
        for batch_id in over:
            self._database.atomically(partial(rows.finish_if_over, batch_id=batch_id), 1)

    def _give_up(self, batch_id: str, job_id: str | None, connection: sa.Connection) -> None:
        why = "it stayed open for an hour after its last send"
        is_as_seen = (_b.state == rows.OPEN, _b.job_id == job_id)
        give_up_batch(self._runtime, connection, batch_id, why, *is_as_seen, most=MOST_IN_ONE_GO)

    def _empty_cancelled_batches(self) -> None:
        """Of the jobs that were committed late, or were too many. A replayed one was asked for."""
        is_left = (_c.state <= WAITING, _c.origin.is_(None))
        lately = (_b.state == CANCELLED) & (_b.ended_at > now() - DAY)
        with self._database.read() as connection:
            query = sa.select(_b.id).where(lately, rows.has_jobs.where(*is_left))
            batch_ids = list(connection.scalars(query))

        def cancel_some(batch_id: str, connection: sa.Connection) -> list[int]:
            some = sa.select(_c.id).where(_c.batch_id == batch_id, *is_left).limit(MOST_IN_ONE_GO)
            row_ids = list(connection.scalars(some))
            return cancel_waiting(self._runtime, connection, row_ids, BATCH_REASON)

        for batch_id in batch_ids:
            while self._database.atomically(partial(cancel_some, batch_id), 1):
                pass
