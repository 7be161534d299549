"""Interrupting a job at its `time_limit`. Python cannot interrupt a blocked system call."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from dramatiq.middleware import TimeLimitExceeded
from dramatiq.threading import raise_thread_exception

from shop.errors import UserFacingError


class Interruption(TimeLimitExceeded):
    """Raised inside the job. Not an `Exception`, so that a broad `except` does not swallow it."""


class TimeLimitReached(UserFacingError):
    def __init__(self) -> None:
        super().__init__("The job ran past its time limit, and was stopped.")


class _Interrupter:
    def __init__(self) -> None:
        self.has_fired = False
        self._thread: int | None = threading.get_ident()
        self._lock = threading.Lock()

    def fire(self) -> None:
        with self._lock:
            if self._thread is not None:
                self.has_fired = True
                raise_thread_exception(self._thread, Interruption)

    def disarm(self) -> None:
        with self._lock:
            thread, self._thread = self._thread, None
            if thread is not None and self.has_fired:
                # One that has not landed yet would hit whatever this thread does next.
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), None)


@contextmanager
def interrupted_after(seconds: float) -> Iterator[None]:
    interrupter = _Interrupter()
    timer = threading.Timer(seconds, interrupter.fire)
    timer.daemon = True
    try:
        try:
            timer.start()
            yield
        finally:
            interrupter.disarm()
    except Interruption as error:
        # Again, as the interruption may have landed in the first call.
        interrupter.disarm()
        if not interrupter.has_fired:
            # With no queue, this job runs inside the one whose time is up.
            raise
        raise TimeLimitReached from error
    finally:
        timer.cancel()
