"""Which jobs someone is asking for, as conditions on each of the three tables that hold jobs."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from shop.db.dialects import storable
from shop.db.tables import batches, failed_jobs, job_records, jobs
from shop.host.runtime import Runtime
from shop.records.finding import IN_STATE
from shop.records.searching import Search

_c, _f, _r = jobs.c, failed_jobs.c, job_records.c


@dataclass(frozen=True)
class JobFilter:
    """Its conditions leave the search out, as that must first know how far to read."""

    state: str | None = None
    actor: str | None = None
    queue: str | None = None
    search: Search | None = None
    batch: str | None = None
    replay: str | None = None
    # Only jobs that have ended since then, in seconds since 1970.
    since: float | None = None

    @property
    def is_a_group(self) -> bool:
        """An index then leads to its jobs alone."""
        return bool(self.batch or self.replay)

    def on_queued(self, runtime: Runtime) -> list[Any]:
        queue = runtime.queues_named([self.queue])[0].row_name if self.queue else None
        found = _equal({_c.actor: self.actor, _c.queue: queue, _c.batch_id: self.batch})
        if self.state:
            found.append(IN_STATE.get(self.state, sa.false()))
        if self.replay:
            found.append(
                _c.job_id.in_(sa.select(_r.job_id).where(*_equal({_r.replay_id: self.replay})))
            )
        return [*found, sa.false()] if self.since else found

    def on_failed(self) -> list[Any]:
        return self._on_ended(_f, _f.failed_at)

    def on_records(self) -> list[Any]:
        found = self._on_ended(_r, _r.ended_at)
        if self.batch:
            # The record of the job that follows a batch names it too.
            found.append(
                ~sa.exists().where(batches.c.id == _r.batch_id, batches.c.then_id == _r.job_id)
            )
        return found

    def _on_ended(self, c: Any, ended_at: Any) -> list[Any]:
        found = _equal(
            {
                c.actor: self.actor,
                c.queue: self.queue,
                c.batch_id: self.batch,
                c.replay_id: self.replay,
            }
        )
        return [*found, ended_at >= self.since] if self.since else found


def _equal(wanted: dict[Any, str | None]) -> list[Any]:
    return [column == storable(text, 200) for column, text in wanted.items() if text]
