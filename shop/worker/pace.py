"""How many of a queue's jobs a worker may hold beyond those that it is running."""

import math
from collections.abc import Sequence

from shop.brokers.claims import TAKE_BYTES
from shop.jobs.delivery import Delivery

# Enough to keep the threads busy while the next batch is claimed, and too little to hoard.
_SECONDS_OF_WORK = 0.06
_MOST_JOBS = 1000
_MEMORY_SECONDS = 0.1


class Pace:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._finished_lately = 0.0
        self._noted_at = 0.0
        self._fits = 0.0

    def note(self, finished: Sequence[Delivery], moment: float) -> None:
        count = len(finished)
        seconds = sum(each.ended_at - each.started_at for each in finished) / count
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
        return int(min(self._fits, self._lately(moment)))

    def _lately(self, moment: float) -> float:
        return self._finished_lately * math.exp((self._noted_at - moment) / _MEMORY_SECONDS)
