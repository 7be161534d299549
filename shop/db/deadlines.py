"""Giving up on a database that has gone silent.

Drivers wait without limit for an answer, and the system cannot tell a frozen server
from a slow one. So a thread watches the connections in use, and shuts down the socket
of one that is overdue, which makes its driver raise.
"""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

_LOOK_EVERY = 0.25
_IDLE_LOOKS = 20
# For a peer that has vanished: the system gives up after this many seconds with no sign of it.
_PROBE_AFTER, _PROBE_EVERY, _VANISHED_AFTER = 15, 5, 30

# Well inside a lease, so that a worker whose connection went silent still has its jobs.
BACKGROUND_TIMEOUT = 20.0
# How long a send waits for each answer of the database.
SEND_TIMEOUT = 10.0
# How long the present work may wait for the database each time. None stands for no limit.
server_timeout: ContextVar[float | None] = ContextVar("shop.server_timeout", default=None)


@contextmanager
def waiting_at_most(seconds: float) -> Iterator[None]:
    before = server_timeout.set(seconds)
    try:
        yield
    finally:
        server_timeout.reset(before)


class Silent(Exception):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"it gave no answer within {seconds:.0f} seconds")


class Deadline:
    """For a block that uses the driver's connection. Raises `Silent` if it had to be cut."""

    def __init__(self, driver: Any, seconds: float | None) -> None:
        self.driver = driver
        self.was_cut = False
        self._seconds = seconds

    def __enter__(self) -> None:
        if self._seconds is not None:
            _watcher.add(self, time.monotonic() + self._seconds)

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if self._seconds is not None:
            _watcher.remove(self)
            if self.was_cut and isinstance(error, Exception):
                raise Silent(self._seconds) from error


class _Watcher:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._due: dict[Deadline, float] = {}
        self._lock = threading.Lock()
        self._looks_left = 0

    def add(self, deadline: Deadline, due_at: float) -> None:
        with self._lock:
            self._due[deadline] = due_at
            if not self._looks_left:
                threading.Thread(target=self._watch, name="shop-deadlines", daemon=True).start()
            self._looks_left = _IDLE_LOOKS

    def remove(self, deadline: Deadline) -> None:
        with self._lock:
            self._due.pop(deadline, None)

    def _watch(self) -> None:
        looked_at, never = time.monotonic(), threading.Event()
        while True:
            never.wait(_LOOK_EVERY)
            with self._lock:
                before, looked_at = looked_at, time.monotonic()
                # By the last look, so that a process which was itself frozen can first read.
                for deadline in [each for each, due_at in self._due.items() if due_at < before]:
                    del self._due[deadline]
                    with suppress(Exception), _socket_of(deadline.driver) as line:
                        deadline.was_cut = True
                        line.shutdown(socket.SHUT_RDWR)
                self._looks_left -= not self._due
                if not self._looks_left:
                    return


_watcher = _Watcher()
os.register_at_fork(after_in_child=_watcher.reset)


def notice_a_vanished_server(driver: Any) -> None:
    """Left alone, the system resends for a quarter of an hour, and probes after two hours."""
    options = {
        "TCP_KEEPIDLE": _PROBE_AFTER,
        "TCP_KEEPINTVL": _PROBE_EVERY,
        "TCP_USER_TIMEOUT": _VANISHED_AFTER * 1000,
    }
    # SQLite has no socket, a Unix socket refuses these, and not every system has them.
    with suppress(Exception), _socket_of(driver) as line:
        line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in options.items():
            line.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def descriptor_of(driver: Any) -> int:
    # PyMySQL has no `fileno` of its own.
    return int(getattr(driver, "_sock", driver).fileno())


@contextmanager
def _socket_of(driver: Any) -> Iterator[socket.socket]:
    descriptor = descriptor_of(driver)
    is_blocking = os.get_blocking(descriptor)
    with socket.socket(fileno=os.dup(descriptor)) as line:
        # A default time-out in this process would have changed the driver's socket too.
        os.set_blocking(line.fileno(), is_blocking)
        yield line
