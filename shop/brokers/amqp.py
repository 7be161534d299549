"""Connections to RabbitMQ, and the one that a process sends on."""

import os
import queue as queues
import re
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

import pika

from shop.brokers.dsn import Queue
from shop.errors import ConfigurationError

T = TypeVar("T")

_IDLE_CONNECTION = 10.0


def connection_options(queue: Queue, heartbeat: int) -> dict[str, Any]:
    server = queue.server
    assert server
    tls = None
    if server.tls:
        try:
            context = ssl.create_default_context(cafile=server.ca_file)
            if server.cert_file:
                context.load_cert_chain(server.cert_file, server.key_file)
        except OSError as error:
            raise ConfigurationError(
                f"A certificate file of {queue} is unusable: {error}"
            ) from None
        if not server.verify_peer:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        tls = pika.SSLOptions(context, server.host)
    return {
        "host": server.host,
        "port": server.port,
        "virtual_host": server.space,
        "credentials": pika.PlainCredentials(
            server.username or "guest", server.password or "guest"
        ),
        "ssl_options": tls,
        "heartbeat": heartbeat,
        "socket_timeout": 3,
        "stack_timeout": 4,
        "blocked_connection_timeout": 5,
    }


def declare(broker: Any, name: str) -> int:
    """Make sure of the queue, and count its waiting jobs. It has no dead-letter queue."""
    try:
        declared = broker.channel.queue_declare(name, durable=True)
    except pika.exceptions.ChannelClosedByBroker as error:
        # A quorum queue that was made by hand. Other differences, as a TTL, could lose jobs.
        if not re.search("'x-(queue-type|delivery-limit)'", error.reply_text):
            raise
        # Pika would raise that refusal again, at any later use of this connection.
        disconnect(broker)
        declared = broker.channel.queue_declare(name, passive=True)
    return int(declared.method.message_count)


def disconnect(broker: Any) -> None:
    with suppress(Exception):
        del broker.connection


class AmqpConnection:
    """A process's one sending connection, kept by a thread of its own.

    Pika waits without limit for a server that has gone silent, so callers wait
    for this thread, with a deadline. It hangs up when idle, before a heartbeat
    could be missed.
    """

    def __init__(self, broker: Any, name: str) -> None:
        self.process = os.getpid()
        self._name = name
        self._broker = broker
        # Looked up now, since gevent may have patched the module after it was imported.
        self._calls: queues.Queue[tuple[Callable[[Any], Any], Future[Any]] | None] = queues.Queue()
        self._connected = False
        threading.Thread(target=self._serve, name="shop-rabbitmq", daemon=True).start()

    def submit(self, work: Callable[[Any], T]) -> Future[T]:
        future: Future[T] = Future()
        self._calls.put((work, future))
        return future

    def abandon(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        while True:
            try:
                call = self._calls.get(timeout=_IDLE_CONNECTION if self._connected else None)
            except queues.Empty:
                self._hang_up()
                continue
            if call is None:
                return self._hang_up()
            work, future = call
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(self._attempt(work))
                except Exception as error:
                    self._hang_up()
                    future.set_exception(error)

    def _attempt(self, work: Callable[[Any], T]) -> T:
        if self._connected:
            try:
                # Reads a closing that the server sent while we were not listening.
                self._broker.connection.process_data_events(0)
                return work(self._broker)
            except (pika.exceptions.StreamLostError, pika.exceptions.UnroutableError):
                self._hang_up()
            except pika.exceptions.ConnectionClosedByBroker:
                self._hang_up()
        declare(self._broker, self._name)
        self._connected = True
        return work(self._broker)

    def _hang_up(self) -> None:
        self._connected = False
        disconnect(self._broker)
