"""Which workers exist.

A worker's row outlives it, since "when was this queue last served?" matters
most when workers come and go with cron.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import sqlalchemy as sa

from shop.db.dialects import now, upsert
from shop.db.tables import workers

LONG_GONE_WORKERS = workers.c.alive_until < now() - 7 * 86400
# What a restart may take. With a dead worker's last sign of life, it is still under a minute.
RESTART_WITHIN = 30.0


class RunningJob(NamedTuple):
    id: str
    actor: str
    seconds: float


class WorkerReport(NamedTuple):
    threads: int = 0
    # How many connections its smallest pool gives, if that has a limit.
    pool: int | None = None
    running: Sequence[RunningJob] = ()
    # It has ended as planned, and not by a signal or a fault. So cron may start the next.
    has_ended_as_planned: bool = False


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
    as_planned = stored.get("has_ended_as_planned", False)
    report = WorkerReport(stored.get("threads", 0), stored.get("pool"), running, as_planned)
    names = WorkerInfo.__annotations__.keys() - {"report"}
    return WorkerInfo(**{name: row[name] for name in names}, report=report)


class Absence(NamedTuple):
    """For how many seconds a queue has had no worker, and what its past workers make usual."""

    seconds: float
    usual: float = 0

    def is_too_long(self, max_wait: float) -> bool:
        return self.seconds > min(max_wait, self.usual + RESTART_WITHIN)


def absence_from(connection: sa.Connection, queue: str) -> Absence:
    c = workers.c
    serving = ("," + c.queues + ",").contains(f",{queue},", autoescape=True)
    query = sa.select(workers, now().label("moment")).where(serving)
    rows = connection.execute(query.order_by(c.alive_until.desc()).limit(100)).mappings().all()
    if not rows:
        return Absence(math.inf)
    seconds = max(0, rows[0]["moment"] - rows[0]["alive_until"])
    if not _worker_of(rows[0]).report.has_ended_as_planned:
        return Absence(seconds)
    gaps, next_start = [], rows[0]["started_at"]
    for row in rows[1:]:
        if row["alive_until"] < next_start:
            gaps.append(next_start - row["alive_until"])
        next_start = min(next_start, row["started_at"])
    # After its first run, nothing tells how often cron comes.
    return Absence(seconds, max(gaps[:10], default=math.inf))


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
