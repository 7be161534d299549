"""How far a running transfer is, and its right to commit.

In a worker, its job has both. With no worker there is no job to ask, so the process shows
that it lives in a small file. The database will not do: on SQLite an import locks all of it.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from shop.actors.transfers.records import DONE, RUNNING
from shop.db.dialects import now
from shop.db.leases import heartbeat
from shop.db.tables import transfers
from shop.errors import Refused
from shop.jobs.job import Job
from shop.texts import wordings_of

Watcher = Callable[[int, int | None], object]


class Progress:
    def __init__(self, transfer_id: int, job: Job | None, watcher: Watcher | None) -> None:
        self.total: int | None = None
        self._done = 0
        self._transfer_id = transfer_id
        self._job = job
        self._watcher = job.progress if job else watcher

    def advance(self, done: int) -> None:
        self._done = done
        if self.total is not None:
            self.total = max(self.total, done)
        if self._watcher:
            self._watcher(done, self.total)

    def finish(self, session: Session, outcome: dict[str, Any], **changes: Any) -> None:
        """In the transaction of the work. Raises if another process has taken the work over."""
        counts = {"progress": self._done, "total": self._done, "outcome": json.dumps(outcome)}
        reasons = (each["reason"] for each in outcome.get("errors", ()))
        changes["wordings"] = wordings_of(
            *outcome.get("notices", ()), *reasons, changes.get("reason")
        )
        ours = sa.update(transfers).filter_by(id=self._transfer_id, state=RUNNING)
        ending = ours.values(state=DONE, finished_at=now(), **counts, **changes)
        if not session.connection().execute(ending).rowcount:
            raise Refused("This process stalled, and another has taken the transfer over.")
        if self._job:
            self._job.checkpoint(DONE, using=session)

    @contextmanager
    def shown_in(self, file: Path) -> Iterator[None]:
        def write() -> None:
            file.with_suffix(".new").write_text(json.dumps([self._done, self.total]))
            file.with_suffix(".new").replace(file)

        file.parent.mkdir(parents=True, exist_ok=True)
        write()
        try:
            with heartbeat(write, 0.5, "Showing a transfer's progress"):
                yield
        finally:
            file.unlink(missing_ok=True)
