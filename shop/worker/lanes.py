"""A worker's side of flow control: which lanes to leave alone, and when its jobs really started."""

import math
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

from shop.brokers.claims import Claim
from shop.brokers.dsn import Queue
from shop.brokers.sql.limits import Flow, Rate, claim_lane, report_starts
from shop.errors import Unavailable
from shop.jobs import registry
from shop.jobs.runtime import Runtime
from shop.middleware.delivery import Delivery
from shop.middleware.equals import without_equals
from shop.worker.source import SHORT_LOCK_WAIT

# A job is under way this long after a thread took it, unless it has ended sooner.
_UNDER_WAY = 0.04
_CLOCK_GRAIN = 0.002


class LaneLimits:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._flows: dict[str, Flow] = {}
        self._closed_until: dict[str, float] = {}
        self._is_held: dict[str, bool] = {}
        self._unreported: dict[Delivery, Rate] = {}

    def is_closed(self, lane: str) -> bool:
        return self._closed_until.get(lane, 0) > time.monotonic()

    def is_held(self, lane: str) -> bool:
        return self.is_closed(lane) and self._is_held[lane]

    def all_closed(self, lanes: Iterable[str]) -> bool:
        return all(map(self.is_closed, lanes))

    def seconds_until_one_opens(self) -> float:
        moment = time.monotonic()
        waits = (until - moment for until in self._closed_until.values() if until > moment)
        return min(waits, default=math.inf)

    def claim(self, queue: Queue, lane: str, room: int, not_before: float) -> list[Claim]:
        entry = registry.actors.get(lane)
        flow = self._flows[lane] = (entry and entry.value.flow_in(self._runtime)) or Flow()

        claims, closed_for, is_held = self._runtime.worker_database.atomically(
            lambda connection: claim_lane(
                connection, queue.row_name, lane, flow, room, queue.terms, not_before
            ),
            SHORT_LOCK_WAIT,
        )
        self._closed_until[lane] = time.monotonic() + closed_for
        self._is_held[lane] = is_held
        if flow.unique and claims:
            # They are ours, and to run an equal job once more does no harm.
            with suppress(Unavailable):
                return without_equals(
                    self._runtime, self._runtime.worker_database, queue, claims, flow
                )
        return claims

    def watch(self, lane: str, deliveries: Sequence[Delivery]) -> None:
        if lane and (rate := self._flows[lane].rate):
            self._unreported.update(dict.fromkeys(deliveries, rate))

    def reopen(self, settled: Sequence[Delivery]) -> None:
        """A job that has ended frees its place under a concurrency limit."""
        for lane in {each.claim.lane for each in settled} if self._flows else ():
            if lane in self._flows and self._flows[lane].concurrency:
                self._closed_until.pop(lane, None)

    def report_starts(self) -> float:
        """Count each job against its rate from when it truly began. Gives when to call again."""
        moment = time.monotonic()
        ready: dict[Delivery, float] = {}
        for delivery, rate in self._unreported.items():
            if delivery.started_at:
                began = min(delivery.ended_at or math.inf, delivery.started_at + _UNDER_WAY)
                if began <= moment:
                    ready[delivery] = began + rate.seconds + _CLOCK_GRAIN - moment
            elif delivery.ended_at:
                ready[delivery] = 0
        if ready:
            counted = [(delivery.claim, seconds) for delivery, seconds in ready.items()]
            self._runtime.worker_database.atomically(
                lambda connection: report_starts(connection, counted), SHORT_LOCK_WAIT
            )
            for delivery in ready:
                del self._unreported[delivery]
        return _UNDER_WAY / 2 if self._unreported else math.inf
