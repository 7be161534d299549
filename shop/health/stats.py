"""The state of each queue, from SQL and from its broker together."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import Connection

from shop.brokers.claims import QueueCounts
from shop.brokers.dsn import Queue, Server
from shop.brokers.sql.counting import count_jobs
from shop.errors import SchemaError, Unavailable
from shop.failed.forwarding import count_unforwarded
from shop.failed.listing import Selection, count_failed
from shop.host.presence import WorkerInfo, live_workers
from shop.host.runtime import Runtime
from shop.host.switches import Switches, read_switches

Counting = Callable[[Connection], dict[str, QueueCounts]]


@dataclass(frozen=True)
class QueueStats:
    queue: Queue
    counts: QueueCounts
    workers: int
    paused: bool
    # Set if its broker did not answer. The counts are then those of SQL alone.
    outage: Unavailable | None = None

    def as_json(self) -> dict[str, Any]:
        age = self.counts.oldest_seconds
        return asdict(self.counts) | {
            "oldest_seconds": None if age is None else int(age),
            "workers": self.workers,
            "paused": self.paused,
        }


@dataclass(frozen=True)
class Stats:
    queues: list[QueueStats]
    failed: int
    # Each with the time of its last sign of life.
    workers: list[tuple[WorkerInfo, float]]
    # Jobs in SQL under a name that no queue of this release reads.
    strays: Mapping[str, int]


def gather_stats(
    runtime: Runtime,
    names: Sequence[str] = (),
    failed_cap: int | None = None,
    counting: Counting | None = None,
) -> Stats:
    """`counting` takes the place of an exact count of the rows in SQL."""
    queues = runtime.queues_named(names or list(runtime.all_queues()))
    try:
        with runtime.database.read() as connection:
            rows = (counting or count_jobs)(connection)
            workers = live_workers(connection)
        switches = read_switches(runtime.database)
        failed = count_unforwarded(runtime)
        # With a cap it is the doctor who asks, and who has named that outage already.
        with suppress(Unavailable) if failed_cap else nullcontext():
            failed += count_failed(runtime, Selection(), failed_cap)
    except SchemaError:
        if any(queue.kind != "sync" for queue in queues):
            raise
        rows, workers, switches, failed = {}, [], Switches(), 0
    outages: dict[Server | None, Unavailable] = {}
    counted = []
    for queue in queues:
        counts = rows.get(queue.row_name, QueueCounts())
        # A silent server is waited for once, and not once for each of its queues.
        if queue.server and queue.server not in outages:
            try:
                counts = _sum(counts, runtime.queues.broker(queue).counts())
            except Unavailable as error:
                outages[queue.server] = error
        serving = sum(worker.serves(queue.name) for worker, _ in workers)
        paused = queue.name in switches.paused
        counted.append(QueueStats(queue, counts, serving, paused, outages.get(queue.server)))
    known = runtime.queues_by_row_name()
    strays = {name: each.waiting + each.delayed for name, each in rows.items() if name not in known}
    return Stats(counted, failed, workers, strays)


def _sum(rows: QueueCounts, broker: QueueCounts) -> QueueCounts:
    age = broker.oldest_seconds
    return QueueCounts(
        rows.waiting + broker.waiting,
        rows.delayed,
        None if broker.running is None else broker.running + (rows.running or 0),
        None if age is None else max(age, rows.oldest_seconds or 0),
    )
