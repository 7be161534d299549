"""One process's hold on a running transfer: its progress, and its right to commit."""

import json
from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection

from shop.actors.transfers.records import DONE
from shop.db.dialects import now
from shop.db.leases import RowLease
from shop.errors import ShopError

Watcher = Callable[[int, int | None], object]


class TakenOver(ShopError):
    def __init__(self) -> None:
        super().__init__("This process stalled, and another has taken the transfer over.")


class Hold:
    def __init__(self, lease: RowLease, watcher: Watcher | None) -> None:
        self.total: int | None = None
        # On SQLite the transfer's own transaction shuts out its heartbeat, and everyone else.
        self.has_the_only_lock = False
        self._done = 0
        self._lease = lease
        self._watcher = watcher
        self._is_lost = False

    def advance(self, done: int) -> None:
        if self._is_lost:
            raise TakenOver
        self._done = done
        if self.total is not None:
            self.total = max(self.total, done)
        if self._watcher:
            self._watcher(done, self.total)

    def beat(self) -> None:
        if not self.has_the_only_lock:
            self._is_lost = not self._lease.renew(progress=self._done, total=self.total)

    def finish(self, connection: Connection, outcome: dict[str, Any], **changes: Any) -> None:
        """In the transaction of the work, which this cancels if the transfer is no longer ours."""
        counts = {"progress": self._done, "total": self._done, "outcome": json.dumps(outcome)}
        if not self._lease.release(connection, state=DONE, finished_at=now(), **counts, **changes):
            raise TakenOver
