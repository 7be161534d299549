from shop.brokers.claims import TAKE_BYTES, Claim
from shop.jobs.delivery import Delivery
from shop.worker.pace import Pace


def pace_after(count, seconds, size=100):
    pace = Pace(threads=8)
    job = Delivery(Claim(bytes(size), 1), None, started_at=1, ended_at=1 + seconds)
    pace.note([job] * count, moment=100)
    return pace


def test_quick_jobs_are_taken_ahead_as_many_as_lately_ended():
    assert pace_after(200, 0.001).spare(100) == 200


def test_in_a_flood_twice_as_many_are_taken_and_never_over_2000():
    assert pace_after(300, 0.0001).spare(100) == 600
    assert pace_after(5000, 0.0001).spare(100) == 2000


def test_slow_or_large_jobs_are_not_hoarded():
    assert pace_after(200, 1).spare(100) == 0
    assert pace_after(200, 0.0001, TAKE_BYTES // 2).spare(100) == 2


def test_a_burst_is_soon_forgotten():
    assert pace_after(200, 0.0001).spare(110) == 0


def test_only_many_tiny_jobs_are_a_flood_and_only_while_they_go_on_ending():
    assert pace_after(1000, 0.00005).is_flooded(100)
    assert not pace_after(1000, 0.00005).is_flooded(100.11)
    assert not pace_after(1000, 0.001).is_flooded(100)
    assert not pace_after(100, 0.00005).is_flooded(100)
