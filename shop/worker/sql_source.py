"""Feeds the worker from `shop_jobs`, for all of its queues, and keeps the leases."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from sqlalchemy import Connection

from shop.brokers.claims import HIGH, LOW, NORMAL, RANKS, SUSPECT_CRASHES, Line
from shop.brokers.dsn import Queue
from shop.brokers.queues import row_topic
from shop.brokers.sql import claiming, table
from shop.brokers.sql.table import renew_leases
from shop.db.database import SHORT_LOCK_WAIT
from shop.host.runtime import Runtime
from shop.jobs.delivery import Delivery
from shop.limits.lanes import LaneLimits
from shop.worker.buffer import Feed, JobBuffer
from shop.worker.process.children import STARTED, Parent
from shop.worker.source import POLL, SECOND_LOOK, Source
from shop.worker.trials import Trials
from shop.worker.unsettled import Unsettled

_PROGRESS_EVERY = 0.5


class SqlSource(Source):
    def __init__(
        self,
        runtime: Runtime,
        queues: Sequence[Queue],
        buffer: JobBuffer,
        trials: Trials,
        lanes: LaneLimits,
    ) -> None:
        super().__init__("the database", buffer)
        self._runtime = runtime
        self._database = runtime.worker_database
        self._feeds = [
            buffer.add_feed(queue, self, is_last) for queue in queues for is_last in (False, True)
        ]
        self._urgent_queues: set[Queue] = set()
        self._subscription = runtime.queues.sql.subscribe(queues)
        self._lanes = lanes
        self._trials = trials
        self._held: set[Delivery] = set()
        self._adopted: deque[Delivery] = deque()
        self._unsettled = Unsettled(runtime, buffer, self._settled, partial(self.wake, urgent=True))
        # The lines of each feed that were last seen to have due jobs, in the order of their turns.
        self._due: dict[Feed, list[Line]] = {feed: [] for feed in self._feeds}
        self._written_progress: dict[Delivery, str] = {}
        self._next_poll_at = self._renewed_at = self._next_progress_at = 0.0
        self._renew_every = min(queue.terms.renew_every for queue in queues)

    def steps(self) -> Iterable[Callable[[], None]]:
        return (
            self._advance_trials,
            self._settle,
            self._renew,
            self._write_progress,
            self._unsettled.write_failures,
            self._take,
        )

    def topics(self) -> dict[str, Callable[[], None]]:
        return {
            row_topic(feed.buffered.queue, priority): partial(hear, feed.buffered.queue)
            for feed in self._feeds
            for priority, hear in ((NORMAL, self.hear_of_jobs), (HIGH, self._hear_of_urgent_jobs))
        }

    def _hear_of_urgent_jobs(self, queue: Queue) -> None:
        self._urgent_queues.add(queue)
        self.wake(urgent=True)

    def take_over(self, delivery: Delivery) -> None:
        """From a broker's source, once the job is a row."""
        self._adopted.append(delivery)
        delivery.report = self.report

    def _advance_trials(self) -> None:
        buffer, trials = self._buffer, self._trials
        trials.advance(buffer.closed, other_jobs=buffer.held - len(trials))
        buffer.on_trial, buffer.is_hushed = len(trials), trials.need_silence

    def _settle(self) -> None:
        finished = self.collect_finished()
        while self._adopted:
            self._held.add(self._adopted.popleft())
        for delivery in finished:
            # A job that was given up as blocked may end after all, and report a second time.
            if delivery not in self._held:
                continue
            self._held.remove(delivery)
            self._unsettled.add(delivery)
        self.come_back_in(self._unsettled.write())

    def _settled(self, deliveries: Sequence[Delivery]) -> None:
        self._lanes.reopen(deliveries)
        # Their keys' next jobs are awake now, and need not wait for a poll.
        keyed = [each for each in deliveries if each.claim.order_key or each.claim.limit_key]
        for queue, line in {(e.queue, Line(e.claim.lane, e.claim.priority)) for e in keyed}:
            self._expect(queue, line)
        self._buffer.settled(deliveries, self)

    def _renew(self) -> None:
        moment = time.monotonic()
        if moment - self._renewed_at < self._renew_every:
            return self.come_back_in(self._renewed_at + self._renew_every - moment)
        held = {*self._held, *self._unsettled}
        renew_leases(self._database, [(each.queue, each.claim) for each in held])
        self._renewed_at = moment

    def _write_progress(self) -> None:
        if time.monotonic() < self._next_progress_at:
            return
        latest = {
            each: text
            for each in self._held
            if each.tracker and (text := each.tracker.progress_text)
        }

        def write(connection: Connection) -> None:
            for delivery, text in latest.items() - self._written_progress.items():
                table.note_progress(connection, delivery.claim, text)

        if not latest.items() <= self._written_progress.items():
            self._database.atomically(write, SHORT_LOCK_WAIT)
        self._written_progress, self._next_progress_at = latest, time.monotonic() + _PROGRESS_EVERY

    def _take(self) -> None:
        self.come_back_in(self._lanes.report_starts())
        self._lanes.look_again_at_blocked_keys()
        if self._buffer.closed:
            return
        signalled = [(queue, NORMAL) for queue in self.collect_signals()]
        while self._urgent_queues:
            signalled.append((self._urgent_queues.pop(), HIGH))
        for queue, priority in signalled:
            self._expect(queue, Line("", priority))
            self._poll_within(SECOND_LOOK)
        # A signal puts the poll off, but only briefly: a stream of signals must not starve it.
        if time.monotonic() >= self._next_poll_at + (SECOND_LOOK if signalled else 0):
            self._poll()
        for feed, due in self._due.items():
            if due:
                self._take_from(feed, due)
        self.come_back_in(self._next_poll_at - time.monotonic())
        self.come_back_in(self._lanes.seconds_until_one_opens())

    def _expect(self, queue: Queue, line: Line) -> None:
        for feed, due in self._due.items():
            if feed.buffered.queue is queue and _serves(feed, line) and line not in due:
                due.append(line)

    def _poll_within(self, seconds: float) -> None:
        self._next_poll_at = min(self._next_poll_at, time.monotonic() + seconds)

    def _poll(self) -> None:
        began = time.monotonic()
        results = self._subscription.poll()
        for feed in self._feeds:
            lines = results[feed.buffered.queue.row_name].due
            found = [e for e in lines if _serves(feed, e) and not self._lanes.is_held(e.lane)]
            # Those that were already waiting keep their turn.
            waiting = [line for line in self._due[feed] if line in found]
            self._due[feed] = list(dict.fromkeys([*waiting, *found]))
        for feed, due in self._due.items():
            seen = results[feed.buffered.queue.row_name]
            self._buffer.report(
                feed, began, quiet=self._lanes.all_closed(due), empty=seen.is_all and not due
            )
        self._next_poll_at = began + POLL

    def _take_from(self, feed: Feed, due: list[Line]) -> None:
        for line in sorted(due, key=lambda each: RANKS[each.priority]):
            lane = line.lane
            if self._lanes.is_closed(lane):
                continue
            if not (room := self._buffer.reserve(feed)):
                break
            taken = 0
            try:
                taken = self._claim(feed.buffered.queue, line, room)
            finally:
                self._buffer.keep(feed, room, taken)
            # To the back, so that a full lane and the plain jobs take turns.
            due.remove(line)
            if taken == room or (lane and (taken or self._lanes.is_closed(lane))):
                due.append(line)
            if taken == room:
                # It may have more, which must not wait behind a line of a lower priority.
                break
            if taken:
                # A queue that is being fed is worth another look before the next poll.
                self._poll_within(SECOND_LOOK * 2)
        self._buffer.report(feed, 0, quiet=self._lanes.all_closed(due), empty=False)

    def _claim(self, queue: Queue, line: Line, room: int) -> int:
        asked_at, poller = time.monotonic(), self._subscription.poller
        if line.lane:
            claims = self._lanes.claim(queue, line, room, poller.not_before(queue.row_name, line))
        else:
            claims = self._subscription.take(queue, line, room)
        poller.note_claimed(queue.row_name, line, claims)
        deliveries = self.deliveries_of(claims, queue, asked_at)
        self._held.update(deliveries)
        self._lanes.watch(line.lane, deliveries)
        for each in deliveries:
            if each.claim.crashes == SUSPECT_CRASHES:
                self._trials.add(each)
        self._buffer.add([each for each in deliveries if each.claim.crashes != SUSPECT_CRASHES])
        return len(deliveries)


def _serves(feed: Feed, line: Line) -> bool:
    return feed.is_last == (line.priority == LOW)


class TrialSource(SqlSource):
    """In the child that tries a suspect: it takes that job, and no other."""

    def __init__(
        self, runtime: Runtime, queue: Queue, buffer: JobBuffer, trials: Trials, parent: Parent
    ) -> None:
        super().__init__(runtime, [queue], buffer, trials, LaneLimits(runtime))
        self._parent = parent
        self._has_taken = False

    def _take(self) -> None:
        asked_at, feed, trial = time.monotonic(), self._feeds[0], self._parent.orders["trial"]
        queue, claims = feed.buffered.queue, []
        if not self._has_taken and (room := self._buffer.reserve(feed)):
            try:
                claims = self._database.atomically(
                    lambda connection: claiming.claim_for_trial(
                        connection, trial["row_id"], trial["token"], queue.terms
                    )
                )
            finally:
                self._buffer.keep(feed, room, len(claims))
            self._has_taken = True
            self._parent.tell(STARTED)
            deliveries = self.deliveries_of(claims, queue, asked_at)
            self._held.update(deliveries)
            self._buffer.add(deliveries)
        for each in self._feeds:
            self._buffer.report(each, asked_at, quiet=True, empty=True)
