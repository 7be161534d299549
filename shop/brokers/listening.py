"""A worker's side of `waking`: threads that sleep until a signal comes."""

import logging
import selectors
import socket
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

import sqlalchemy as sa

from shop.brokers.waking import CHANNEL, SIGNAL_INTERVAL, socket_names
from shop.db.connections import is_behind_a_pooler, open_connection
from shop.db.deadlines import BACKGROUND_TIMEOUT, Deadline, server_timeout

log = logging.getLogger("shop.worker")

_POOLED = "The database is behind a pooler, so jobs from other machines are found by polling."
_CONNECT_AGAIN_AFTER = 2.0
_LOOK_FOR_STOP_EVERY = 1.0


class Listener:
    """Calls a topic's function when it is signalled. No failure here stops a worker."""

    def __init__(self, engine: sa.Engine, topics: Mapping[str, Callable[[], None]]) -> None:
        self._engine = engine
        self._topics = topics
        self._is_stopping = threading.Event()
        self._sockets = ExitStack()

    def __enter__(self) -> None:
        readers = {
            line: partial(_read_socket, line, topic)
            for topic in self._topics
            if (line := self._bind(topic))
        }
        threading.Thread(target=self._hear_here, args=[readers], daemon=True).start()
        if self._engine.dialect.driver == "psycopg":
            threading.Thread(target=self._hear_postgresql, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self._is_stopping.set()
        # Now, so that senders turn to NOTIFY, and a successor can have the names.
        self._sockets.close()

    def _bind(self, topic: str) -> socket.socket | None:
        for name in socket_names(self._engine.url, topic):
            with suppress(OSError), ExitStack() as unless_bound:
                line = unless_bound.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
                line.bind(name)
                line.setblocking(False)
                self._sockets.enter_context(unless_bound.pop_all())
                return line
        return None

    def _hear(self, readers: Mapping[Any, Callable[[], Iterable[str]]]) -> None:
        with selectors.DefaultSelector() as selector:
            for line, read in readers.items():
                selector.register(line, selectors.EVENT_READ, read)
            while readers and not self._is_stopping.is_set():
                if ready := selector.select(_LOOK_FOR_STOP_EVERY):
                    for topic in {each for key, _ in ready for each in key.data()}:
                        if topic in self._topics:
                            self._topics[topic]()
                    # This bounds the looks at the database, however many processes signal.
                    time.sleep(SIGNAL_INTERVAL)

    def _hear_here(self, readers: Mapping[Any, Callable[[], Iterable[str]]]) -> None:
        # A worker that stops at once has closed the sockets by now.
        with suppress(OSError, ValueError):
            self._hear(readers)

    def _hear_postgresql(self) -> None:
        server_timeout.set(BACKGROUND_TIMEOUT)
        while not self._is_stopping.is_set():
            # The worker's other connections meet the same outage, and log it.
            with (
                suppress(Exception),
                closing(open_connection(self._engine, "AUTOCOMMIT")) as driver,
            ):
                with Deadline(driver, BACKGROUND_TIMEOUT):
                    # A LISTEN would stay on a connection that the pooler lends to others.
                    if is_behind_a_pooler(driver):
                        return log.info(_POOLED)
                    driver.execute(f"LISTEN {CHANNEL}")
                self._hear({driver.fileno(): partial(_read_notifications, driver.pgconn)})
            self._is_stopping.wait(_CONNECT_AGAIN_AFTER)


def _read_socket(line: socket.socket, topic: str) -> list[str]:
    with suppress(BlockingIOError):
        while line.recv(1):
            pass
    return [topic]


def _read_notifications(connection: Any) -> list[str]:
    connection.consume_input()
    return [each.extra.decode(errors="replace") for each in iter(connection.notifies, None)]
