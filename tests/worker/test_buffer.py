import sys
import threading
import time
from unittest.mock import Mock

import pytest

from shop.brokers.claims import Claim
from shop.brokers.dsn import Queue
from shop.jobs.delivery import Delivery
from shop.jobs.outcomes import RELEASED
from shop.worker.buffer import JobBuffer
from shop.worker.interpreter import ThreadTurns
from tests.support.site import wait_until


def test_a_queue_that_asked_during_an_empty_poll_of_another_is_called_back():
    queues = [Queue(name, "redis", name) for name in ("async", "mailing")]
    buffer = JobBuffer(queues, threads=8, limit=None)
    first, second = (buffer.add_feed(queue, Mock()) for queue in queues)
    buffer.report(first, 0, quiet=True, empty=True)

    reserved = buffer.reserve(second)
    assert buffer.reserve(first) == 0
    buffer.keep(second, reserved, taken=0)

    first.source.wake.assert_called_once_with(urgent=True)
    assert buffer.reserve(first) == 8


def test_a_job_that_stayed_in_the_buffer_past_its_time_is_handed_back_and_not_started():
    queue, handed_back = Queue("async", "sql", "async"), []
    buffer = JobBuffer([queue], threads=1, limit=None)
    overdue, fresh = (
        Delivery(Claim(b"", 1), queue, handed_back.append, start_by=time.monotonic() + seconds)
        for seconds in (-1, 600)
    )
    buffer.add([overdue, fresh])

    assert buffer.take() is fresh
    assert handed_back == [overdue] and overdue.outcome is RELEASED


def test_a_flood_wakes_one_thread_and_its_end_all_the_others():
    queue, taken, floods = Queue("async", "sql", "async"), [], []
    buffer = JobBuffer([queue], threads=4, limit=None)
    buffer.on_flood = floods.append
    pace = buffer.queues["async"].pace = Mock()
    buffer.heed_a_flood()
    try:
        for _ in range(4):
            threading.Thread(target=lambda: taken.append(buffer.take()), daemon=True).start()
        wait_until(lambda: len(buffer._arrival._waiters) == 4)
        buffer.add([Delivery(Claim(b"", 1), queue, start_by=float("inf")) for _ in range(4)])
        assert len(buffer._arrival._waiters) == 3
    finally:
        pace.is_flooded.return_value = False
        buffer.heed_a_flood()
    wait_until(lambda: len(taken) == 4)
    assert floods == [True, False]


def test_two_sources_that_see_a_flood_together_report_it_once():
    buffer, floods = JobBuffer([Queue("async", "sql", "async")], threads=4, limit=None), []
    buffer.on_flood = floods.append
    pace = buffer.queues["async"].pace = Mock(**{"is_flooded.return_value": True})
    sources = [threading.Thread(target=buffer.heed_a_flood) for _ in range(2)]
    with buffer._arrival:
        for each in sources:
            each.start()
        wait_until(lambda: pace.is_flooded.call_count == 2)
    for each in sources:
        each.join()
    assert floods == [True]


def test_the_end_of_a_flood_gives_back_the_turns_that_the_host_had_set():
    turns, usual = ThreadTurns(), sys.getswitchinterval()
    try:
        sys.setswitchinterval(0.02)
        turns.shorten_in_a_flood(True)
        assert sys.getswitchinterval() < usual
        turns.shorten_in_a_flood(False)
        assert sys.getswitchinterval() == pytest.approx(0.02)
    finally:
        sys.setswitchinterval(usual)
