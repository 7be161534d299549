"""What keeps a source from working: an outage, which is waited out, or a bug, which is not."""

import logging
import time

from shop.errors import outage_text, summary_of

log = logging.getLogger("shop.worker")

_REPEAT_EVERY = 60.0
_BUG_TOLERATED_FOR = 10.0


class SourceTrouble:
    def __init__(self, server: str) -> None:
        self._server = server
        # When each step began to fail: for any cause, and for one that is no outage.
        self._failing: dict[str, float] = {}
        self._broken: dict[str, float] = {}
        self._quiet_until = 0.0

    def __bool__(self) -> bool:
        return bool(self._failing)

    def note(self, step: str, error: Exception) -> None:
        moment = time.monotonic()
        self._failing.setdefault(step, moment)
        if (text := outage_text(error)) is None:
            if step not in self._broken:
                log.error("Working with %s met an unexpected %s.", self._server, summary_of(error))
            self._broken.setdefault(step, moment)
            return
        self._broken.pop(step, None)
        if moment >= self._quiet_until:
            self._quiet_until = moment + _REPEAT_EVERY
            log.warning("Waiting for %s: %s", self._server, text)

    def clear(self, step: str) -> None:
        self._broken.pop(step, None)
        if self._failing.pop(step, None) and not self._failing:
            self._quiet_until = 0
            log.warning("Work with %s goes on.", self._server)

    def seconds(self) -> float:
        return _seconds_since_first(self._failing)

    def is_a_lasting_bug(self) -> bool:
        return _seconds_since_first(self._broken) > _BUG_TOLERATED_FOR


def _seconds_since_first(steps: dict[str, float]) -> float:
    moment = time.monotonic()
    return moment - min(steps.copy().values(), default=moment)
