"""What the SQL source and a broker's source share: a thread that takes turns.

In a turn it settles what has ended, keeps what is held, and claims what there is room
for. A job counts as held until its outcome is safely written, and a step that fails is
taken again at the next turn.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from shop.brokers.claims import Claim
from shop.brokers.dsn import Queue
from shop.brokers.waking import SIGNAL_INTERVAL
from shop.db.deadlines import BACKGROUND_TIMEOUT, server_timeout
from shop.jobs.delivery import Delivery
from shop.worker.buffer import JobBuffer
from shop.worker.trouble import SourceTrouble

log = logging.getLogger("shop.worker")

# Polls are most of what an idle worker costs. This is as rare as a start within 150 ms allows.
POLL = 0.14
# After a signal. It finds what the sender has committed since, and has not signalled.
SECOND_LOOK = SIGNAL_INTERVAL * 1.2
# How long a finished job waits for others to share its acknowledgement. With the
# write itself, this is the window in which a kill repeats a finished job.
_LINGER = 0.025
_START_WITHIN = 0.5
PAUSE_AFTER_FAILURE = 0.2
# How long a server may keep us waiting before the log says so.
SILENCE = 10.0
_LONGEST_TURN = 300.0


class Source(threading.Thread):
    def __init__(self, name: str, buffer: JobBuffer) -> None:
        super().__init__(name=name, daemon=True)
        self._is_stopping = False
        self.trouble = SourceTrouble(name)
        self._buffer = buffer
        self._finished: deque[Delivery] = deque()
        self._signalled: set[Queue] = set()
        self._awake = threading.Event()
        self._urgent = threading.Event()
        self._turn_began: float | None = None
        self._warned_of_turn: float | None = None
        self._next_turn_in = 0.0

    def steps(self) -> Iterable[Callable[[], None]]:
        raise NotImplementedError

    def run(self) -> None:
        server_timeout.set(BACKGROUND_TIMEOUT)
        while not self._is_stopping:
            self._turn_began, self._next_turn_in = time.monotonic(), POLL
            self._buffer.sweep()
            self._buffer.heed_a_flood()
            # Each on its own: an outcome that cannot be written must not stop the renewals.
            for step in self.steps():
                self._take_step(step)
            self._turn_began = None
            self._rest()
        self.close()

    def close(self) -> None:
        """Let go of the server, from this thread."""

    def stop(self) -> None:
        self._is_stopping = True
        self.wake(urgent=True)

    def _rest(self) -> None:
        if self.trouble:
            time.sleep(PAUSE_AFTER_FAILURE)
        elif self._buffer.is_flooded:
            self._awake.wait(min(self._next_turn_in, _LINGER))
        elif self._awake.wait(self._next_turn_in) and self._buffer.has_waiting:
            self._urgent.wait(_LINGER)
        self._awake.clear()
        self._urgent.clear()

    def _take_step(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:
            self.trouble.note(step.__name__, error)
        else:
            self.trouble.clear(step.__name__)

    def come_back_in(self, seconds: float) -> None:
        self._next_turn_in = max(0, min(self._next_turn_in, seconds))

    def deliveries_of(
        self, claims: Sequence[Claim], queue: Queue, asked_at: float
    ) -> list[Delivery]:
        moment = time.monotonic()
        # An answer that took most of a lease to come may be about jobs that are no longer ours.
        start_by = min(moment + _START_WITHIN, asked_at + queue.terms.length * 0.75)
        report = self.report
        return [Delivery(claim, queue, report, moment, start_by) for claim in claims]

    def collect_finished(self) -> list[Delivery]:
        return [self._finished.popleft() for _ in range(len(self._finished))]

    def report(self, delivery: Delivery) -> None:
        """From any thread, once the job has its outcome."""
        self._finished.append(delivery)
        if not self._awake.is_set():
            self._awake.set()

    def wake(self, urgent: bool = False) -> None:
        """Cut the lingering short or, if urgent, the rest too."""
        if not self._urgent.is_set():
            self._urgent.set()
        if urgent:
            self._awake.set()

    def topics(self) -> dict[str, Callable[[], None]]:
        """The senders' signals that it wants to hear of."""
        raise NotImplementedError

    def hear_of_jobs(self, queue: Queue) -> None:
        """From the listener's thread. A worker with jobs in hand comes back by itself."""
        if not self._buffer.has_waiting:
            self._signalled.add(queue)
            self.wake(urgent=True)

    def collect_signals(self) -> list[Queue]:
        return [self._signalled.pop() for _ in range(len(self._signalled))]

    def warn_of_silence(self) -> None:
        """From another thread, as this one may be waiting for a lock or on a dead socket."""
        began = self._turn_began
        if began and began != self._warned_of_turn and time.monotonic() - began > SILENCE:
            self._warned_of_turn = began
            log.warning("Waiting for %s, which is locked or silent.", self.name)

    def is_stuck(self) -> bool:
        """Every wait for a server has a deadline, so no outage makes a turn last this long."""
        began = self._turn_began
        return began is not None and time.monotonic() - began > _LONGEST_TURN

    def is_out_of_reach(self) -> bool:
        began = self._turn_began
        return bool(self.trouble) or (began is not None and time.monotonic() - began > 1.5)
