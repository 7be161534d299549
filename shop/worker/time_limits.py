"""Time limits, for the actors that set one. The others pay nothing."""

import ctypes
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import dramatiq
from dramatiq.middleware import TimeLimitExceeded
from dramatiq.threading import raise_thread_exception

from shop.errors import UserFacingError
from shop.middleware.delivery import Delivery


class OutOfTime(TimeLimitExceeded):
    """Raised inside the job. Not an `Exception`, so that a broad `except` does not swallow it."""


class Blocked(UserFacingError):
    def __init__(self) -> None:
        super().__init__("The job ran past its time limit, and was stopped.")


@dataclass
class _Timer:
    delivery: Delivery
    interrupt_at: float
    give_up_at: float
    interrupted: bool = False


class TimeLimits(dramatiq.Middleware):
    def __init__(self) -> None:
        self._timers: dict[int, _Timer] = {}
        self._lock = threading.Lock()
        self._latest: dict[int, Delivery] = {}

    def before_process_message(self, broker: dramatiq.Broker, message: Any) -> None:
        self._latest[threading.get_ident()] = message

    def running(self) -> set[Delivery]:
        return {each for each in self._latest.copy().values() if not each.ended_at}

    @contextmanager
    def enforce(self, seconds: float) -> Iterator[None]:
        thread, deadline = threading.get_ident(), time.monotonic() + seconds
        try:
            try:
                grace = min(60, max(5, seconds / 2))
                self._timers[thread] = _Timer(self._latest[thread], deadline, deadline + grace)
                yield
            finally:
                self._disarm(thread)
        except OutOfTime as error:
            # Retry, as the interruption may have landed in the first call.
            self._disarm(thread)
            raise Blocked from error

    def _disarm(self, thread: int) -> None:
        with self._lock:
            timer = self._timers.pop(thread, None)
            if timer and timer.interrupted:
                # One that has not landed yet would hit Dramatiq's own code, and kill the thread.
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), None)

    def interrupt_overdue(self) -> list[Delivery]:
        """Gives the jobs still there well after their interruption, as on a dead socket."""
        moment = time.monotonic()
        with self._lock:
            timers = self._timers.copy()
            for thread, timer in timers.items():
                if moment > timer.interrupt_at and not timer.interrupted:
                    timer.interrupted = True
                    raise_thread_exception(thread, OutOfTime)
        return [timer.delivery for timer in timers.values() if moment > timer.give_up_at]
