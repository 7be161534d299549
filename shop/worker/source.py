"""The consumer that Dramatiq's worker sees, whatever the broker.

Its thread takes turns: settle what has finished, keep what is held, take what
there is room for. A job counts as held until its outcome is safely written, and
a turn that fails is simply taken again.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import dramatiq

from shop.brokers.claims import Claim
from shop.brokers.dsn import Queue
from shop.errors import summary_of
from shop.middleware.delivery import Delivery
from shop.worker.buffer import JobBuffer

log = logging.getLogger("shop.worker")

POLL = 0.1
# How long a finished job waits for others to share its acknowledgement. With the
# write itself, this is the window in which a kill repeats a finished job.
_LINGER = 0.025
_START_WITHIN = 0.5
PAUSE_AFTER_FAILURE = 0.2
# How long a server may keep us waiting before the log says so.
SILENCE = 10.0
# For SQLite's lock. The turn is taken again, so this only bounds one wait.
SHORT_LOCK_WAIT = 1.0


class Source(dramatiq.Consumer):
    def __init__(self, name: str, buffer: JobBuffer) -> None:
        self.name = name
        self.failing_since: float | None = None
        self._buffer = buffer
        self._fresh: deque[Delivery] = deque()
        self._unannounced = 0
        self._finished: deque[Delivery] = deque()
        self._awake = threading.Event()
        self._urgent = threading.Event()
        self._turn_began: float | None = None
        self._warned_of_turn: float | None = None
        self._next_turn_in = 0.0
        self._failing_steps: set[str] = set()
        buffer.sources[name] = self

    def steps(self) -> Iterable[Callable[[], None]]:
        raise NotImplementedError

    def __next__(self) -> Delivery | None:
        if self._fresh:
            return self._fresh.popleft()
        if self._unannounced:
            self._buffer.announce(self._unannounced)
            self._unannounced = 0
        self._rest()
        self._turn_began, self._next_turn_in = time.monotonic(), POLL
        self._buffer.sweep()
        # Each on its own: failed jobs that cannot be stored must not stop the renewal of leases.
        for step in self.steps():
            self._attempt(step)
        self._turn_began = None
        return None

    def _rest(self) -> None:
        if self._failing_steps:
            time.sleep(PAUSE_AFTER_FAILURE)
        elif self._awake.wait(self._next_turn_in) and self._buffer.has_waiting:
            self._urgent.wait(_LINGER)
        self._awake.clear()
        self._urgent.clear()

    def _attempt(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:
            if not self._failing_steps:
                self.failing_since = time.monotonic()
                log.warning("Waiting for %s, which failed: %s", self.name, summary_of(error))
            self._failing_steps.add(step.__name__)
        else:
            if self._failing_steps == {step.__name__}:
                self.failing_since = None
                log.warning("%s answers again.", self.name)
            self._failing_steps.discard(step.__name__)

    def come_back_in(self, seconds: float) -> None:
        self._next_turn_in = max(0, min(self._next_turn_in, seconds))

    def deliveries_of(
        self, claims: Sequence[Claim], queue: Queue, asked_at: float
    ) -> list[Delivery]:
        moment = time.monotonic()
        # An answer that took half a lease to come may be about jobs that are no longer ours.
        start_by = min(moment + _START_WITHIN, asked_at + queue.terms.length * 0.75)
        deliveries = [Delivery(claim, queue, self.name) for claim in claims]
        for delivery in deliveries:
            delivery.claimed_at, delivery.start_by = moment, start_by
        return deliveries

    def add_to_buffer(self, deliveries: Sequence[Delivery]) -> None:
        self._fresh.extend(deliveries)
        self._unannounced += len(deliveries)

    def collect_finished(self) -> list[Delivery]:
        return [self._finished.popleft() for _ in range(len(self._finished))]

    def ack(self, message: Any) -> None:
        message.ended_at = time.monotonic()
        self._finished.append(message)
        if not self._awake.is_set():
            self._awake.set()

    nack = ack

    def wake(self, urgent: bool = False) -> None:
        """Cut the lingering short or, if urgent, the rest too."""
        if not self._urgent.is_set():
            self._urgent.set()
        if urgent:
            self._awake.set()

    def warn_of_silence(self) -> None:
        """From another thread, as this one may be waiting for a lock or on a dead socket."""
        began = self._turn_began
        if began and began != self._warned_of_turn and time.monotonic() - began > SILENCE:
            self._warned_of_turn = began
            log.warning("Waiting for %s, which is locked or silent.", self.name)

    def is_out_of_reach(self) -> bool:
        began = self._turn_began
        return bool(self._failing_steps) or (began is not None and time.monotonic() - began > 1.5)
