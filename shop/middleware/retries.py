"""Whether a job that has failed gets another attempt, and when."""

import random
from dataclasses import dataclass

from shop.errors import RetryLater, UnrecoverableError

JITTER = 0.1
# A `Retry-After` from somebody else's server cannot hide a job for longer.
_LONGEST_WAIT = 7 * 86400


@dataclass(frozen=True)
class RetryPolicy:
    waits: tuple[float, ...]

    def seconds_after(self, failures: int, error: BaseException) -> float | None:
        """The wait before the next attempt, or None when none is left."""
        if not 0 < failures <= len(self.waits) or isinstance(error, UnrecoverableError):
            return None
        if isinstance(error, RetryLater):
            return min(error.seconds, _LONGEST_WAIT)
        return self.waits[failures - 1] * random.uniform(1 - JITTER, 1 + JITTER)
