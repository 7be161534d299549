"""This process's connections to one mail server, and how many that server allows at once."""

import math
import smtplib
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Firewalls forget a silent connection without telling either end.
_LONGEST_IDLE = 60
# After that long one more is tried, as the crowd may have been another worker's.
_LIMIT_HOLDS_FOR = 60


class Pool:
    def __init__(self) -> None:
        self._idle: list[tuple[smtplib.SMTP, float]] = []
        self._busy = 0
        self._most = math.inf
        self._lowered_at = 0.0
        self._changed = threading.Condition()

    @contextmanager
    def turn(self) -> Iterator[smtplib.SMTP | None]:
        """The right to use one connection. Gives an open one, if there is any."""
        with self._changed:
            if time.monotonic() - self._lowered_at > _LIMIT_HOLDS_FOR:
                self._most, self._lowered_at = self._most + 1, time.monotonic()
            # In short waits, between which a time limit can interrupt the job.
            while self._busy >= self._most:
                self._changed.wait(1)
            self._busy += 1
            self._close_idle(time.monotonic() - _LONGEST_IDLE)
            smtp = self._idle.pop()[0] if self._idle else None
        try:
            yield smtp
        finally:
            with self._changed:
                self._busy -= 1
                self._changed.notify()

    def keep(self, smtp: smtplib.SMTP) -> None:
        """Only after a whole exchange, as a late answer would pass for the next."""
        with self._changed:
            self._idle.append((smtp, time.monotonic()))

    def use_fewer(self) -> bool:
        """From within a turn. False if that was the only connection, and so no crowd."""
        with self._changed:
            if not (others := self._busy - 1 + len(self._idle)):
                return False
            self._most = max(1, min(self._most, self._busy - 1 or others))
            self._lowered_at = time.monotonic()
            self._close_idle(math.inf)
            return True

    def lift_the_limit(self) -> None:
        with self._changed:
            self._most = math.inf
            self._changed.notify_all()

    def _close_idle(self, before: float) -> None:
        while self._idle and self._idle[0][1] < before:
            self._idle.pop(0)[0].close()
