"""A worker's side of flow control: which lanes to leave alone, and when its jobs really started."""

import math
import time
from collections import deque
from collections.abc import Container, Iterable, Sequence

from sqlalchemy import Connection

from shop.brokers.claims import Claim, Line
from shop.brokers.dsn import Queue
from shop.brokers.sql.polling import first_due
from shop.db.database import SHORT_LOCK_WAIT
from shop.db.tables import jobs
from shop.host import registry
from shop.host.runtime import Runtime
from shop.jobs.delivery import Delivery
from shop.jobs.flow import Flow, Rate
from shop.limits import blocking
from shop.limits.admission import AGAIN_SOON, Admission, claim_lane, lock, report_starts
from shop.limits.keys import Actor
from shop.limits.merging import without_equals
from shop.limits.rekeying import Rekeying, rekey_some

# A job is under way this long after its run began, unless it has ended sooner.
_UNDER_WAY = 0.04
_CLOCK_GRAIN = 0.002
_LOOK_AGAIN_AFTER = 0.3
# For a lane that another worker is claiming from.
_LONGEST_BACK_OFF = 0.32
# A job that this release cannot read fails in its turn, and then holds its key as any other does.
_UNKNOWN = Flow(in_order=True)


class LaneLimits:
    def __init__(self, runtime: Runtime, left_alone: Container[str] = ()) -> None:
        self._runtime = runtime
        self._left_alone = left_alone
        self._flows: dict[str, Flow] = {}
        self._closed_until: dict[str, float] = {}
        self._is_held: dict[str, bool] = {}
        self._back_off: dict[str, float] = {}
        self._blocked: deque[tuple[float, set[str], set[str]]] = deque()
        self._unreported: dict[Delivery, Rate] = {}

    def is_closed(self, lane: str) -> bool:
        return lane in self._left_alone or self._closed_until.get(lane, 0) > time.monotonic()

    def is_held(self, lane: str) -> bool:
        return self.is_closed(lane) and self._is_held.get(lane, False)

    def all_closed(self, lines: Iterable[Line]) -> bool:
        return all(self.is_closed(each.lane) for each in lines)

    def seconds_until_one_opens(self) -> float:
        moment = time.monotonic()
        waits = (until - moment for until in self._closed_until.values() if until > moment)
        return min(waits, default=math.inf)

    def claim(self, queue: Queue, line: Line, room: int, not_before: float) -> list[Claim]:
        runtime, lane = self._runtime, line.lane
        known = registry.actors.named(lane)
        if known is None:
            flow = _UNKNOWN
        else:
            flow = (known.value.lane == lane and known.value.flow_in(runtime)) or Flow()
        self._flows[lane] = flow

        def admit(connection: Connection) -> Admission | None:
            actor = known.value if known else _actor_in(connection, queue, line)
            names = [flow.budget] if flow.budget else sorted(actor.names if actor else [lane])
            if not all(lock(connection, name) for name in names):
                return Admission([], self._longer_back_off(lane))
            self._back_off.pop(lane, None)
            if actor and (keying := rekey_some(runtime, connection, actor)) != Rekeying.FINISHED:
                return None if keying == Rekeying.LEASED else Admission([], AGAIN_SOON)
            found = claim_lane(
                connection, queue.row_name, line, flow, room, queue.terms, not_before
            )
            return without_equals(runtime, connection, queue, found) if flow.unique else found

        admission = None
        while admission is None:
            admission = runtime.worker_database.atomically(admit, SHORT_LOCK_WAIT)
        claims, closed_for, is_held, choice = admission
        self._closed_until[lane] = time.monotonic() + closed_for
        self._is_held[lane] = is_held
        if choice and (choice.behind or choice.over_limit):
            self._blocked.append(
                (time.monotonic() + _LOOK_AGAIN_AFTER, choice.behind, choice.over_limit)
            )
        return claims

    def _longer_back_off(self, lane: str) -> float:
        """Many workers that all kept trying would take the processor from the one with the lock."""
        seconds = self._back_off.get(lane, AGAIN_SOON)
        self._back_off[lane] = min(_LONGEST_BACK_OFF, seconds * 2)
        return seconds

    def look_again_at_blocked_keys(self) -> None:
        """The job that they waited for may have been settled in the same moment."""
        behind: set[str] = set()
        over_limit: set[str] = set()
        while (
            self._blocked
            and self._blocked[0][0] < time.monotonic()
            and len(behind) + len(over_limit) < 1000
        ):
            _, some_behind, some_over_limit = self._blocked.popleft()
            behind |= some_behind
            over_limit |= some_over_limit

        def wake(connection: Connection) -> None:
            blocking.wake_next_in_order(connection, behind)
            blocking.wake_over_limit(connection, over_limit, only_if_idle=True)

        if behind or over_limit:
            self._runtime.worker_database.atomically(wake, SHORT_LOCK_WAIT)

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
            if delivery.called_at:
                began = min(delivery.ended_at or math.inf, delivery.called_at + _UNDER_WAY)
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


def _actor_in(connection: Connection, queue: Queue, line: Line) -> Actor | None:
    """For a lane that is named after an alias which has been dropped since."""
    name = connection.scalar(first_due(queue.row_name, line).with_only_columns(jobs.c.actor))
    known = registry.actors.named(name or "")
    return known.value if known else None
