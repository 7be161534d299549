from unittest.mock import Mock

from shop.brokers.dsn import Place
from shop.worker.buffer import Lineup


def test_a_queue_that_asked_during_an_empty_poll_of_another_is_called_back():
    places = [Place(name, "redis", name) for name in ("async", "mailing")]
    lineup = Lineup(places, threads=8, limit=None)
    first, second = (lineup.add_intake(place, Mock()) for place in places)
    lineup.report(first, 0, quiet=True, empty=True)

    reserved = lineup.reserve(second)
    assert lineup.reserve(first) == 0
    lineup.keep(second, reserved, taken=0)

    first.supplier.nudge.assert_called_once_with(urgent=True)
    assert lineup.reserve(first) == 8
