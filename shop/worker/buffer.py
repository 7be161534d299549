"""The jobs that a worker holds, the order in which they start, and how many more it may take.

A later queue is not even claimed from while an earlier one has work. The path of a
job through the buffer takes no lock.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from shop.brokers.claims import RANKS
from shop.brokers.dsn import Queue
from shop.jobs.delivery import Delivery
from shop.jobs.outcomes import RELEASED
from shop.worker.pace import MOST_AT_ONCE, Pace

# How long "there was nothing to take" lets later queues go first.
_QUIET_SECONDS = 0.5
# All of them would run again after a crash.
_MOST_PUT_OFF = 2000


class JobSource(Protocol):
    def wake(self, urgent: bool = False) -> None: ...

    def is_out_of_reach(self) -> bool: ...


@dataclass(eq=False)
class BufferedQueue:
    """One queue. `held` counts what is reserved, buffered, running or not yet settled."""

    queue: Queue
    pace: Pace
    waiting: deque[Delivery] = field(default_factory=deque)
    held: int = 0
    # Of those, the ended jobs whose batch is locked. They take no room from the others.
    put_off: int = 0
    paused: bool = False

    @property
    def is_shut(self) -> bool:
        return self.paused or self.held - self.put_off >= (self.queue.per_worker or math.inf)


@dataclass(eq=False)
class Feed:
    """One source of one queue's jobs: the SQL table, or a broker."""

    buffered: BufferedQueue
    source: JobSource
    # It has the `low` jobs, and so comes after the queue's broker.
    is_last: bool
    quiet_until: float = 0
    # When the last look began, if it found nothing due.
    empty_at: float = 0


class JobBuffer:
    def __init__(self, queues: Sequence[Queue], threads: int, limit: int | None) -> None:
        self.queues = {queue.name: BufferedQueue(queue, Pace(threads)) for queue in queues}
        self._sources: list[JobSource] = []
        self.closed = False
        # The held jobs that are tried in child processes, and so take none of our threads.
        self.on_trial = 0
        self.spare_threads = 0
        # For a trial that must have nothing beside it.
        self.is_hushed = False
        self.is_flooded = False
        self.on_settled: Callable[[Sequence[Delivery]], None] = lambda _: None
        self.on_flood: Callable[[bool], None] = lambda _: None
        self._threads = threads
        self._attempts_left = math.inf if limit is None else limit
        self._deques = [buffered.waiting for buffered in self.queues.values()]
        self._feeds: list[Feed] = []
        self._turned_away: set[JobSource] = set()
        self._settled_at = 0.0
        self._counting = threading.Lock()
        self._arrival = threading.Condition()

    def add_feed(self, queue: Queue, source: JobSource, is_last: bool = False) -> Feed:
        feed = Feed(self.queues[queue.name], source, is_last)
        if source not in self._sources:
            self._sources.append(source)
        order = list(self.queues.values())
        self._feeds = sorted(
            [*self._feeds, feed], key=lambda each: (order.index(each.buffered), each.is_last)
        )
        return feed

    # The job threads' side.

    def take(self, timeout: float | None = None) -> Delivery | None:
        """Waits for the next job to start. None once the buffer is closed, or after the timeout."""
        while not self.closed:
            for waiting in self._deques:
                while waiting:
                    try:
                        delivery = waiting.popleft()
                    except IndexError:
                        break
                    moment = time.monotonic()
                    # A worker that was frozen no longer holds what it had buffered.
                    if moment < delivery.start_by and not self.closed:
                        delivery.started_at = moment
                        return delivery
                    delivery.end(RELEASED)
            for source in self._sources:
                source.wake()
            with self._arrival:
                if not (self.has_waiting or self.closed or self._arrival.wait(timeout)):
                    break
        return None

    # The sources' side.

    @property
    def has_waiting(self) -> bool:
        return any(self._deques)

    @property
    def held(self) -> int:
        return sum(buffered.held for buffered in self.queues.values())

    def add(self, deliveries: Sequence[Delivery]) -> None:
        """They have one queue and one priority, and pass the buffered jobs of a lower one."""
        if not deliveries:
            return
        waiting = self.queues[deliveries[0].queue.name].waiting
        rank = RANKS[deliveries[0].claim.priority]
        passed = []
        # The job threads take from the other end meanwhile.
        with suppress(IndexError):
            while RANKS[waiting[-1].claim.priority] > rank:
                passed.append(waiting.pop())
        waiting.extend([*deliveries, *reversed(passed)])
        with self._arrival:
            self._arrival.notify(1 if self.is_flooded else len(deliveries))

    def reserve(self, feed: Feed) -> int:
        """How many jobs the feed may take now. `keep` must follow."""
        with self._counting:
            room = max(0, self._room_for(feed))
            if room:
                feed.buffered.held += room
                self._attempts_left -= room
            else:
                self._turned_away.add(feed.source)
            return room

    def _room_for(self, feed: Feed) -> int:
        buffered, moment = feed.buffered, time.monotonic()
        if self.closed or self.is_hushed or buffered.is_shut:
            return 0
        for earlier in self._feeds[: self._feeds.index(feed)]:
            has_work = earlier.quiet_until < moment and not earlier.buffered.is_shut
            if has_work and not earlier.source.is_out_of_reach():
                return 0
        queues = list(self.queues.values())
        # What later queues have buffered can be overtaken, as can their next threads.
        overtaken = sum(len(later.waiting) for later in queues[queues.index(buffered) + 1 :])
        room = self._threads + self.on_trial - self.held + overtaken + min(overtaken, self._threads)
        room += self.spare_threads + sum(each.put_off for each in queues)
        if most := buffered.queue.per_worker:
            room = min(room, most - buffered.held + buffered.put_off)
        else:
            room += buffered.pace.spare(moment)
        return int(min(room, self._attempts_left, MOST_AT_ONCE))

    def keep(self, feed: Feed, reserved: int, taken: int) -> None:
        with self._counting:
            feed.buffered.held -= reserved - taken
            self._attempts_left += reserved - taken
        if taken < reserved:
            # Whoever asked meanwhile found the room reserved, and would wait a whole poll.
            self._call_back(feed.source)

    def report(self, feed: Feed, polled_at: float, *, quiet: bool, empty: bool) -> None:
        """`quiet`: nothing more can be taken now. `empty`: nothing is even due."""
        moment = time.monotonic()
        was_in_the_way = feed.quiet_until < moment
        feed.quiet_until = moment + _QUIET_SECONDS if quiet else 0
        feed.empty_at = polled_at if empty else 0
        if quiet and was_in_the_way:
            self._call_back(feed.source)

    def settled(self, deliveries: Sequence[Delivery], by: JobSource) -> None:
        moment = time.monotonic()
        # First, so that a limit which trips here is heeded before more is claimed.
        self.on_settled(deliveries)
        with self._counting:
            self._settled_at = moment
            for buffered in self.queues.values():
                ours = [each for each in deliveries if each.queue is buffered.queue]
                started = [each for each in ours if each.started_at]
                buffered.held -= len(ours)
                self._attempts_left += len(ours) - len(started)
                if started:
                    buffered.pace.note(started, moment)
                if len(started) < len(ours) or any(each.claim.crashes for each in ours):
                    buffered.pace.forget()
        self._call_back(by)

    def note_put_off(self, deliveries: Sequence[Delivery]) -> None:
        with self._counting:
            for buffered in self.queues.values():
                buffered.put_off = sum(
                    each.queue is buffered.queue for each in deliveries[:_MOST_PUT_OFF]
                )

    def _call_back(self, caller: JobSource) -> None:
        with self._counting:
            others = self._turned_away - {caller}
            self._turned_away -= others
        for source in others:
            source.wake(urgent=True)

    def heed_a_flood(self) -> None:
        """Tiny jobs need one thread. Eight would keep the source from claiming the next ones."""
        moment = time.monotonic()
        queues = () if self.closed else self.queues.values()
        is_flooded = any(each.pace.is_flooded(moment) for each in queues)
        with self._arrival:
            if is_flooded != self.is_flooded:
                self.is_flooded = is_flooded
                self.on_flood(is_flooded)
                self._arrival.notify_all()

    def sweep(self) -> None:
        """Hand back what no thread has come for, so that another worker can run it."""
        moment = time.monotonic()
        for buffered in self.queues.values():
            try:
                while self.closed or buffered.paused or buffered.waiting[0].start_by < moment:
                    buffered.waiting.popleft().end(RELEASED)
            except IndexError:
                continue

    # The main thread's side.

    def pause(self, queues: Iterable[str]) -> None:
        for name, buffered in self.queues.items():
            buffered.paused = name in queues

    def close(self) -> None:
        with self._counting:
            self.closed = True
        with self._arrival:
            self._arrival.notify_all()
        for source in self._sources:
            source.wake(urgent=True)

    def has_reached_its_limit(self) -> bool:
        with self._counting:
            return self._attempts_left <= 0 and not self.held

    def is_drained(self) -> bool:
        """Nothing is held, and every source was found empty since the last job ended."""
        with self._counting:
            return not self.held and all(
                each.buffered.paused or each.empty_at > self._settled_at for each in self._feeds
            )
