"""How many of a queue's jobs a worker may hold beyond those that it is running."""

import math
import statistics
from collections.abc import Sequence

from shop.brokers.claims import TAKE_BYTES
from shop.jobs.delivery import Delivery

# Enough to keep the threads busy while the next batch is claimed, and too little to hoard.
_SECONDS_OF_WORK = 0.06
_MOST_JOBS = 2000
# For one claim. In a flood, one half of the jobs runs while the other is settled and replaced.
MOST_AT_ONCE = _MOST_JOBS // 2
_MEMORY_SECONDS = 0.1
# No job that waits for a server is this quick.
_TINY_JOB = 0.0002
_FLOOD = 200


class Pace:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._finished_lately = 0.0
        self._noted_at = 0.0
        self._fits = 0.0
        self._usual_seconds = math.inf

    def note(self, finished: Sequence[Delivery], moment: float) -> None:
        count = len(finished)
        times = [each.ended_at - each.started_at for each in finished]
        seconds, self._usual_seconds = sum(times) / count, statistics.median(times)
        size = sum(len(each.claim.body) for each in finished) / count
        self._fits = min(
            _MOST_JOBS,
            self._threads * _SECONDS_OF_WORK / (seconds or 1e-9),
            TAKE_BYTES / (size or 1),
        )
        self._finished_lately = self._lately(moment) + count
        self._noted_at = moment

    def forget(self) -> None:
        self._fits = 0

    def spare(self, moment: float) -> int:
        # Bounded by recent throughput too: threads that share one core are not eight cores.
        halves = 2 if self.is_flooded(moment) else 1
        return int(min(self._fits, self._lately(moment) * halves))

    def is_flooded(self, moment: float) -> bool:
        """Thousands of jobs a second, which take less time than the queue's work for them."""
        is_recent = moment - self._noted_at < _MEMORY_SECONDS
        are_many = min(self._fits, self._lately(moment)) >= _FLOOD
        return is_recent and are_many and self._usual_seconds < _TINY_JOB

    def _lately(self, moment: float) -> float:
        return self._finished_lately * math.exp((self._noted_at - moment) / _MEMORY_SECONDS)
