"""Two more threads for the other actors, while hung calls fill all of a worker's own.

Further jobs of the hung actors are put in their lanes, as under a hold, so that the rest can pass.
"""

import logging
import time
from collections import Counter

from shop.host.runtime import Runtime
from shop.jobs.delivery import Delivery
from shop.middleware.chain import Chain
from shop.records.stored_tracker import WorkerState
from shop.worker.buffer import JobBuffer
from shop.worker.threads import JobThread

log = logging.getLogger("shop.worker")

FILLED_FOR = 30.0
_SPARE, _MOST_SPARE = 2, 8
# A backlog of quicker jobs than this keeps moving, and needs no help.
_SLOW = 1.0


class _SpareThread(JobThread):
    is_wanted = True

    def _next_job(self) -> Delivery | None:
        while self.is_wanted and not self._buffer.closed:
            if delivery := self._buffer.take(timeout=0.2):
                return delivery
        return None


class SpareThreads:
    def __init__(
        self, runtime: Runtime, buffer: JobBuffer, state: WorkerState, threads: list[JobThread]
    ) -> None:
        """The spare ones join `threads`, for as long as they live."""
        self._runtime = runtime
        self._buffer = buffer
        self._state = state
        self._threads = threads
        self._own = len(threads)
        self._actors: set[str] = set()
        self._since = time.monotonic()

    def look(self) -> None:
        moment, crowding = time.monotonic(), self._state.crowding
        running = [
            (each.job.declared.lane, moment - each.started_at)
            for thread in self._threads
            if (each := thread.current) and each.job
        ]
        if crowding:
            if sum(actor in self._actors for actor, _ in running) < self._own:
                self._dismiss()
            else:
                self._keep_two_free(moment)
            return
        actors = {actor for actor, _ in running}
        # One may be between two jobs.
        is_filled = len(running) >= self._own - 1 and any(age > _SLOW for _, age in running)
        if not (is_filled and actors <= self._actors):
            self._actors, self._since = actors, moment
        # With `--threads 1` the shop has asked for one job at a time.
        elif moment - self._since > FILLED_FOR and len(running) >= self._own > 1:
            self._add(actors)

    def _add(self, actors: set[str]) -> None:
        log.warning(
            "Jobs of %s have filled all threads for %g s. %d more serve the other actors.",
            *(", ".join(sorted(actors)), FILLED_FOR, _SPARE),
        )
        self._actors = actors
        self._keep_two_free(time.monotonic())

    def _keep_two_free(self, moment: float) -> None:
        """Another actor's calls may hang in the spare threads."""
        spare = [each for each in self._threads[self._own :] if each.is_alive()]
        hung = Counter(
            each.job.declared.lane
            for thread in spare
            if (each := thread.current) and each.job and moment - each.started_at > FILLED_FOR
        )
        crowding = self._actors | {actor for actor, count in hung.items() if count >= _SPARE}
        self._state.crowding.update(crowding)
        self._state.crowding.intersection_update(crowding)
        wanted = min(_SPARE * (1 + hung.total() // _SPARE), _MOST_SPARE)
        added = [
            _SpareThread(self._runtime, self._buffer, Chain(self._runtime, self._state))
            for _ in range(wanted - len(spare))
        ]
        for thread in added:
            thread.start()
        self._threads[self._own :] = spare + added
        self._buffer.spare_threads = wanted

    def _dismiss(self) -> None:
        self._buffer.spare_threads, self._since = 0, time.monotonic()
        for thread in self._threads:
            if isinstance(thread, _SpareThread):
                thread.is_wanted = False
        self._state.crowding.clear()
