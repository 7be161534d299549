"""Which workers exist.

A worker's row outlives it, since "when was this queue last served?" matters
most when workers come and go with cron.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import sqlalchemy as sa

from shop.db.dialects import now, upsert
from shop.db.tables import workers

LONG_GONE_WORKERS = workers.c.alive_until < now() - 7 * 86400


class RunningJob(NamedTuple):
    id: str
    actor: str
    seconds: float


class WorkerReport(NamedTuple):
    threads: int = 0
    # How many connections its smallest pool gives, if that has a limit.
    pool: int | None = None
    running: Sequence[RunningJob] = ()


@dataclass(frozen=True)
class WorkerInfo:
    id: str
    host: str
    process: int
    # Empty for a worker that only finishes its running jobs.
    queues: str
    code_release: str
    interpreter: str
    transports: str
    mailer: str
    data_folder_id: str
    started_at: float
    report: WorkerReport = field(default_factory=WorkerReport)

    @property
    def name(self) -> str:
        return f"{self.host}:{self.process}"

    def serves(self, queue: str) -> bool:
        return queue in self.queues.split(",")


def write_heartbeat(connection: sa.Connection, worker: WorkerInfo, for_seconds: float) -> None:
    signs: dict[str, Any] = {"seen_at": now(), "alive_until": now() + for_seconds}
    signs["report"] = json.dumps(worker.report._asdict())
    upsert(connection, workers, asdict(worker) | signs, signs)


def live_workers(connection: sa.Connection) -> list[tuple[WorkerInfo, float]]:
    """Each with the time of its last sign of life."""
    alive = sa.select(workers).where(workers.c.alive_until > now()).order_by(workers.c.started_at)
    return [(_worker_of(row), row["seen_at"]) for row in connection.execute(alive).mappings()]


def _worker_of(row: sa.RowMapping) -> WorkerInfo:
    stored = json.loads(row["report"] or "{}")
    running = [RunningJob(*each[:3]) for each in stored.get("running", ())]
    report = WorkerReport(stored.get("threads", 0), stored.get("pool"), running)
    names = WorkerInfo.__annotations__.keys() - {"report"}
    return WorkerInfo(**{name: row[name] for name in names}, report=report)


def was_served(connection: sa.Connection, queue: str, within: float) -> bool:
    recent = sa.select(workers.c.queues).where(workers.c.alive_until > now() - within).distinct()
    return any(queue in queues.split(",") for queues in connection.scalars(recent))


def crashes_in_a_row(connection: sa.Connection, within: float) -> int:
    """Of workers that never signed off. Those that were killed together count as one."""
    c = workers.c
    query = sa.select(c.started_at, c.seen_at).where(
        c.alive_until.between(now() - within, now()),
        c.alive_until > c.seen_at + 0.5,
        c.queues != "",
    )
    count, last_crash = 0, 0.0
    for started_at, seen_at in connection.execute(query.order_by(c.seen_at)):
        if started_at > last_crash:
            count, last_crash = count + 1, seen_at
    return count
