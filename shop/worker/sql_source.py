"""Feeds the worker from `shop_jobs`, for all of its queues, and keeps the leases."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from shop.brokers.claims import SUSPECT
from shop.brokers.dsn import Place
from shop.brokers.sql import table
from shop.brokers.sql.polling import Lookout, due_lanes
from shop.failed.store import Failure
from shop.jobs.runtime import Runtime
from shop.middleware.delivery import Delivery
from shop.worker.buffer import Intake, Lineup
from shop.worker.crashes import Suspects
from shop.worker.lanes import LaneKeeper
from shop.worker.settling import Burial, renew_leases, undecided, write_outcomes
from shop.worker.source import PATIENCE, POLL, Feeder

_FAILURES_AT_ONCE = 100


class TableFeeder(Feeder):
    def __init__(self, runtime: Runtime, places: Sequence[Place], lineup: Lineup) -> None:
        super().__init__("the database", lineup)
        self._runtime = runtime
        self._database = runtime.database
        self._intakes = [lineup.add_intake(place, self) for place in places]
        self._lookout = Lookout([place.row_name for place in places])
        self._lanes = LaneKeeper(runtime)
        self._suspects = Suspects(self._database, lineup, self)
        self._held: set[Delivery] = set()
        self._adopted: deque[Delivery] = deque()
        self._unwritten: list[Delivery] = []
        self._unburied: list[Delivery] = []
        self._burial: Burial | None = None
        # The lanes of each queue that were last seen to have due jobs. "" is the plain one.
        self._due: dict[Intake, deque[str]] = {intake: deque() for intake in self._intakes}
        self._looked_at = self._renewed_at = 0.0
        self._renew_every = min(place.terms.renew_every for place in places)

    def steps(self) -> Iterable[Callable[[], None]]:
        return self._settle, self._renew, self._bury, self._take

    def take_over(self, delivery: Delivery) -> None:
        """From a broker's feeder, once the job is a row."""
        self._adopted.append(delivery)
        delivery.queue_name = self.name

    def _settle(self) -> None:
        finished = self.collect_finished()
        while self._adopted:
            self._held.add(self._adopted.popleft())
        for delivery in finished:
            # A job that was given up as blocked may end after all, and report a second time.
            if delivery not in self._held:
                continue
            self._held.remove(delivery)
            if delivery.outcome is None:
                delivery.outcome = undecided(delivery)
            (self._unburied if type(delivery.outcome) is Failure else self._unwritten).append(
                delivery
            )
        if self._unwritten:
            self._database.atomically(partial(write_outcomes, deliveries=self._unwritten), PATIENCE)
            written, self._unwritten = self._unwritten, []
            self._settled(written)

    def _bury(self) -> None:
        if self._burial and self._burial.is_over():
            buried, self._burial = self._burial.deliveries, None
            self._settled(buried)
        if self._burial is None and (batch := self._unburied[:_FAILURES_AT_ONCE]):
            self._burial = Burial(self._runtime, batch, partial(self.nudge, urgent=True))
            del self._unburied[:_FAILURES_AT_ONCE]

    def _settled(self, deliveries: Sequence[Delivery]) -> None:
        self._lanes.reopen(deliveries)
        self._suspects.forget(deliveries)
        self._lineup.settled(deliveries, self)

    def _renew(self) -> None:
        moment = time.monotonic()
        if moment - self._renewed_at < self._renew_every:
            return self.come_back_in(self._renewed_at + self._renew_every - moment)
        renew_leases(self._database, [*self._held, *self._unwritten, *self._unburied])
        self._renewed_at = moment

    def _take(self) -> None:
        self.come_back_in(self._lanes.report_starts())
        self._suspects.advance()
        if self._lineup.closed:
            return
        if time.monotonic() - self._looked_at >= POLL * 0.9:
            self._look()
        self.come_back_in(self._looked_at + POLL - time.monotonic())
        for intake, due in self._due.items():
            if due:
                self._take_from(intake, due)
        self.come_back_in(self._lanes.seconds_until_one_opens())

    def _look(self) -> None:
        began = time.monotonic()
        sightings = self._lookout.look(self._database)
        for intake in self._intakes:
            row_name = intake.line.place.row_name
            found = [""] if sightings[row_name].due else []
            if sightings[row_name].lanes:
                with self._database.read() as connection:
                    found += due_lanes(connection, row_name)
            # Those that were already waiting keep their turn.
            waiting = [lane for lane in self._due[intake] if lane in found]
            self._due[intake] = deque(dict.fromkeys([*waiting, *found]))
        for intake, due in self._due.items():
            place = intake.line.place
            seen = sightings[place.row_name]
            if seen.expired:
                recover = partial(table.recover, row_name=place.row_name, terms=place.terms)
                self._database.atomically(recover, PATIENCE)
            empty = not (due or seen.expired or seen.lapsed)
            self._lineup.report(intake, began, quiet=self._lanes.all_closed(due), empty=empty)
        self._looked_at = began

    def _take_from(self, intake: Intake, due: deque[str]) -> None:
        for lane in list(due):
            if self._lanes.is_closed(lane):
                continue
            if not (room := self._lineup.reserve(intake)):
                break
            taken = 0
            try:
                taken = self._claim(intake.line.place, lane, room)
            finally:
                self._lineup.keep(intake, room, taken)
            # To the back, so that a full lane and the plain jobs take turns.
            due.remove(lane)
            if taken == room or (lane and (taken or self._lanes.is_closed(lane))):
                due.append(lane)
            if 0 < taken < room:
                # A queue that is being fed is worth another look before the next poll.
                self._looked_at = min(self._looked_at, time.monotonic() - POLL * 0.9)
        self._lineup.report(intake, 0, quiet=self._lanes.all_closed(due), empty=False)

    def _claim(self, place: Place, lane: str, room: int) -> int:
        asked_at = time.monotonic()
        if lane:
            claims = self._lanes.claim(place, lane, room)
        else:
            claims = self._database.atomically(
                lambda connection: table.claim(connection, place.row_name, room, place.terms),
                PATIENCE,
            )
        deliveries = self.deliveries_of(claims, place, asked_at)
        self._held.update(deliveries)
        self._lanes.watch(lane, deliveries)
        self._suspects.add([each for each in deliveries if each.claim.deaths == SUSPECT])
        self.line_up([each for each in deliveries if each.claim.deaths != SUSPECT])
        return len(deliveries)
