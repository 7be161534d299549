"""What senders see in place of every queue, while a test has the `jobs` fixture."""

import threading
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import sqlalchemy as sa

from shop.brokers.claims import PRIORITY_NAMES, RANKS, Claim, Line
from shop.brokers.codec import decode
from shop.brokers.dsn import Queue
from shop.brokers.sql import table
from shop.db.tables import jobs
from shop.host import registry, switches
from shop.host.runtime import Runtime
from shop.jobs.flow import Flow
from shop.jobs.reading import check_arguments, read_job
from shop.limits.admission import claim_lane
from shop.limits.merging import without_equals
from shop.records.expiry import cancel_expired
from shop.testing.database import ScratchDatabase

_c = jobs.c
# Each run takes this long, which is more than the database's clock is rounded by.
_TICK = 0.001


def as_call(name: str, arguments: dict[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={value!r:.200}' for key, value in arguments.items())})"


@dataclass(frozen=True)
class SentJob:
    actor: str
    queue: str
    # By name, with defaults, as the actor will get them.
    arguments: dict[str, Any]
    # Seconds.
    delay: float
    priority: str = "normal"

    def __repr__(self) -> str:
        return as_call(self.actor, self.arguments)


class StandInQueue:
    def __init__(self) -> None:
        # By their ids, in the order of their sends.
        self.jobs: dict[str, tuple[Runtime, SentJob]] = {}
        self.delivered_mails: list[Any] = []
        self._last_row = 0
        self._noticing = threading.RLock()

    @cached_property
    def database(self) -> ScratchDatabase:
        return ScratchDatabase()

    def notice_new_jobs(self, runtime: Runtime) -> None:
        query = sa.select(
            _c.id, _c.body, _c.priority, (_c.available_at - _c.queued_at).label("delay")
        )
        with self._noticing:
            with self.database.read() as connection:
                rows = connection.execute(query.where(_c.id > self._last_row).order_by(_c.id)).all()
            for row in rows:
                self._last_row = row.id
                job = read_job(runtime, runtime.queues.named(decode(row.body).queue_name), row.body)
                check_arguments(runtime, job)
                sent = SentJob(
                    job.actor,
                    job.queue,
                    job.arguments,
                    round(row.delay, 3),
                    PRIORITY_NAMES[row.priority],
                )
                self.jobs[job.id] = (runtime, sent)

    def skip_to_next(self, queue: str | None, until: float) -> Any:
        """The job that starts first, with the clock moved on to its time."""
        if not self.jobs:
            return None
        with self.database.read() as connection:
            holds = switches.times_of(connection, switches.HOLD)
            held_until = sa.case(holds, value=_c.lane, else_=0) if holds else sa.literal(0)
            due_at = sa.func.max(_c.available_at, held_until, self.database.moment + _TICK).label(
                "due_at"
            )
            order = (due_at, sa.case(RANKS, value=_c.priority), _c.available_at, _c.id)
            query = sa.select(_c.job_id, _c.lane, _c.priority, due_at).where(
                _c.state == table.READY
            )
            for row in connection.execute(query.order_by(*order)):
                is_due_now = row.due_at <= self.database.moment + _TICK
                if queue in (None, self.jobs[row.job_id][1].queue) and (
                    is_due_now or row.due_at <= until + _TICK
                ):
                    self.database.moment = row.due_at + _TICK
                    return row
        return None

    def cancel_expired(self) -> None:
        for runtime in {runtime for runtime, _ in self.jobs.values()}:
            self.database.atomically(partial(cancel_expired, runtime))
            self.notice_new_jobs(runtime)

    def claim(self, runtime: Runtime, queue: Queue, line: Line) -> Claim | None:
        """None if the lane's due jobs had to wait for their keys."""
        known = registry.actors.named(line.lane)
        declared = (known and known.value.flow_in(runtime)) or Flow()
        flow = replace(declared, rate=None, concurrency=None)
        with self.database.write() as connection:
            found = claim_lane(connection, queue.row_name, line, flow, 1, queue.terms)
            if flow.unique:
                found = without_equals(runtime, connection, queue, found)
        return found.claims[0] if found.claims else None

    def close(self) -> None:
        for runtime in {runtime for runtime, _ in self.jobs.values()}:
            runtime.host_middleware.shut_down()
        if "database" in vars(self):
            self.database.close()
