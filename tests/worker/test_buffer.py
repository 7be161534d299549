from unittest.mock import Mock

from shop.brokers.dsn import Queue
from shop.worker.buffer import JobBuffer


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
