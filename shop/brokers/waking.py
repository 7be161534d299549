"""Telling idle workers that a job was committed, so that they need not wait for their next poll.

It is best effort: a signal holds no job, never raises, and may be lost. Workers on this
machine hear it on a Unix socket. If none does, PostgreSQL's NOTIFY reaches the other machines.
That comes after the commit, as inside a transaction it would make all commits take turns.
"""

import hashlib
import socket
import sys
import time
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Any

import sqlalchemy as sa

from shop.db.database import Database
from shop.db.deadlines import waiting_at_most
from shop.db.urls import identity_of

CHANNEL = "shop_jobs"
# A process signals no more often than this. So a woken worker looks once more, this much later.
SIGNAL_INTERVAL = 0.005
# How many of one machine's workers can listen for a queue. Any others only poll.
_LISTENERS = 8
_TIMEOUT = 1.0
_REST_AFTER_FAILURE = 30.0


def socket_names(url: sa.URL, topic: str) -> tuple[str, ...]:
    """Linux's abstract names need no file, and so no folder or user that both sides share."""
    digest = hashlib.sha256(ascii((identity_of(url), topic)).encode()).hexdigest()[:32]
    count = _LISTENERS if sys.platform == "linux" else 0
    return tuple(f"\0shop-jobs-{digest}-{number}" for number in range(count))


@lru_cache(maxsize=256)
def _notification(topic: str) -> sa.Select[Any]:
    return sa.select(sa.func.pg_notify(CHANNEL, topic))


class Waker:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._names_for = cache(partial(socket_names, database.engine.url))
        self._next_signal_at: dict[str, float] = {}
        self._notify_again_at = 0.0

    def wake(self, topic: str, only_here: bool = False) -> None:
        moment = time.monotonic()
        if moment < self._next_signal_at.get(topic, 0):
            return
        self._next_signal_at[topic] = moment + SIGNAL_INTERVAL
        if self._wake_here(topic) or only_here or moment < self._notify_again_at:
            return
        if self._database.is_postgresql and not self._notify(topic):
            self._notify_again_at = time.monotonic() + _REST_AFTER_FAILURE

    def _notify(self, topic: str) -> bool:
        with suppress(Exception), waiting_at_most(_TIMEOUT):
            return self._database.in_one_trip(_notification(topic)) is not None
        return False

    def _wake_here(self, topic: str) -> bool:
        was_heard = False
        if names := self._names_for(topic):
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
                # A frozen worker's socket fills up, and must not be waited for.
                line.setblocking(False)
                for name in names:
                    try:
                        was_heard = bool(line.sendto(b"!", name))
                    except OSError:
                        continue
        return was_heard
