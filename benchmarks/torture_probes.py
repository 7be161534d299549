"""A module of the torture's workers alone. It notes what the audit cannot see from outside."""

import time

from benchmarks.torture_jobs import key_in, this_thread
from shop.brokers.sql import adopting
from shop.db import sqlite
from shop.worker import threads
from tests.support.jobs import note

_LONG_WAIT = 0.5
_EPOCH = time.time() - time.monotonic()
_attempt, _take_in, _try_to_begin = threads.attempt, adopting._take_in, sqlite._try_to_begin
_refused_since = {}


def _attempt_with_its_time(runtime, delivery, conditions):
    """A worker may freeze between its choice to start a job and the actor's first line."""
    this_thread.started_at = _EPOCH + delivery.started_at
    return _attempt(runtime, delivery, conditions)


def _take_in_and_note(connection, row_name, claim, lease):
    row_id = _take_in(connection, row_name, claim, lease)
    if (key := key_in(claim.body)) is not None:
        note("made a row", key)
    return row_id


def _try_to_begin_and_note(driver):
    since = _refused_since.pop(driver, time.time())
    if _try_to_begin(driver):
        return True
    if time.time() - since < _LONG_WAIT:
        _refused_since[driver] = since
    else:
        note("locked out", 0)
    return False


threads.attempt = _attempt_with_its_time
adopting._take_in = _take_in_and_note
sqlite._try_to_begin = _try_to_begin_and_note
