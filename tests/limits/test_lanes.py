from types import SimpleNamespace

from shop.brokers.claims import Line
from shop.limits.admission import lock
from shop.limits.lanes import LaneLimits
from tests.support.jobs import paired


def test_a_worker_that_finds_a_lane_locked_stays_away_longer_each_time(make_site, monkeypatch):
    monkeypatch.setattr("shop.limits.lanes.time", SimpleNamespace(monotonic=lambda: 0))
    runtime = make_site("postgresql").runtime
    limits, queue = LaneLimits(runtime), runtime.queues.named("async")
    paired.send_many([("a",), ("b",)])

    def wait_after_a_miss():
        with runtime.database.write() as other_worker:
            assert lock(other_worker, paired.lane)
            assert limits.claim(queue, Line(paired.lane), 1, 0) == []
            return limits.seconds_until_one_opens()

    assert len(limits.claim(queue, Line(paired.lane), 1, 0)) == 1
    assert [wait_after_a_miss() for _ in range(7)] == [0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.32]
    assert len(limits.claim(queue, Line(paired.lane), 1, 0)) == 1
    assert wait_after_a_miss() == 0.01
