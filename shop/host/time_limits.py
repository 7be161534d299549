"""Interrupting a job at its time limit. Python cannot interrupt a blocked system call."""

import ctypes
import threading
from collections.abc import Callable

from dramatiq.middleware import TimeLimitExceeded
from dramatiq.threading import raise_thread_exception

from shop.errors import UserFacingError

# Seconds: for a job that has no `time_limit` and shows no progress, and for a task.
DEFAULT_LIMIT = 1800.0

_firing = threading.Lock()


class Interruption(TimeLimitExceeded):
    """Raised inside the job. Not an `Exception`, so that a broad `except` does not swallow it."""


class TimeLimitReached(UserFacingError):
    def __init__(self, is_the_default: bool = False) -> None:
        super().__init__(
            "The job showed no progress for 30 minutes, and was stopped. To allow more, give its "
            "actor a time_limit, or let it call job.progress or job.checkpoint."
            if is_the_default
            else "The job ran past its time limit, and was stopped."
        )


def grace_after(limit: float) -> float:
    """What is still running this long after its limit is blocked, and ends with its process."""
    return min(60, max(5, limit / 2))


class Interrupter:
    """For one call, in the thread that makes it. A call that is not interrupted takes no lock."""

    has_fired = False
    # For a coroutine, which is cancelled instead.
    cancel: Callable[[], object] | None = None
    _thread: int | None = None

    def arm(self) -> None:
        self._thread = threading.get_ident()

    def fire(self) -> None:
        """From another thread."""
        with _firing:
            # Set before the look, so that `disarm` either sees it or has prevented the rest.
            self.has_fired = True
            if thread := self._thread:
                raise_thread_exception(thread, Interruption)
            elif self.cancel:
                self.cancel()

    def disarm(self) -> None:
        self._thread = None
        if self.has_fired:
            # One that has not landed yet would hit whatever this thread does next.
            with _firing:
                thread = ctypes.c_ulong(threading.get_ident())
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, None)
