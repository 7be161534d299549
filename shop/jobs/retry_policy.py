"""Whether a job that has failed gets another attempt, and when."""

import random
from dataclasses import dataclass

from shop.db.outages import is_an_outage
from shop.errors import HoldBack, RetryLater, Snooze, UnrecoverableError

JITTER = 0.1
# A `Retry-After` from somebody else's server cannot hide a job for longer.
_LONGEST_WAIT = 7 * 86400
# For a wait that no count of attempts bounds.
_SHORTEST_REPEAT = 0.05
_SNOOZE_FOR = 86400
_LONGEST_AFTER_AN_OUTAGE = 300


@dataclass(frozen=True)
class RetryPolicy:
    waits: tuple[float, ...]
    # The last wait repeats until that long after the first attempt.
    retry_for: float | None = None

    def seconds_after(
        self, failures: int, error: BaseException, trying_for: float = 0
    ) -> float | None:
        """The wait before the next attempt, or None when none is left."""
        if isinstance(error, UnrecoverableError) or not self.waits:
            return None
        is_extra = failures > len(self.waits)
        if is_extra and trying_for >= (self.retry_for or 0):
            return None
        if isinstance(error, RetryLater):
            wait = min(error.seconds, _LONGEST_WAIT)
        else:
            wait = self.waits[:failures][-1] * random.uniform(1 - JITTER, 1 + JITTER)
        return max(wait, _SHORTEST_REPEAT) if is_extra else wait

    def seconds_after_an_outage(self, error: BaseException, trying_for: float) -> float | None:
        """None if the error counts as the job's own. After a day all do: it may be the cause."""
        if isinstance(error, UnrecoverableError) or not is_an_outage(error):
            return None
        if trying_for >= max(self.retry_for or 0, _SNOOZE_FOR):
            return None
        return min(max(1, trying_for / 10), _LONGEST_AFTER_AN_OUTAGE)

    def seconds_to_snooze(self, snooze: Snooze, trying_for: float) -> float | None:
        """None for a job that has snoozed for too long."""
        longest = snooze.at_most if isinstance(snooze, HoldBack) else self.retry_for or _SNOOZE_FOR
        if trying_for >= longest:
            return None
        return seconds_of(snooze)


def seconds_of(snooze: Snooze) -> float:
    return min(max(snooze.seconds, _SHORTEST_REPEAT), _LONGEST_WAIT)
