from itertools import accumulate

import shop
from tests.support.site import wait_until
from tests.support.steered import in_turn, paced_each, two_each


def keep_alive(site, count, until):
    workers = [site.worker() for _ in range(count)]

    def is_over():
        workers[:] = [each if each.poll() is None else site.worker() for each in workers]
        return until()

    wait_until(is_over, 120)


def events_of(site, order_id):
    events = sorted(site.ledger("start") + site.ledger("end"), key=lambda each: each["at"])
    return [(each["event"], each["key"][1]) for each in events if each["key"][0] == order_id]


def test_jobs_with_one_key_run_one_at_a_time_in_order_whatever_befalls_them(site):
    mishaps = {(1, 0): "fail", (2, 3): "snooze", (3, 2): "die"}
    in_turn.send_with_options(args=(0, 0), delay=1000)
    for order_id in range(1, 6):
        in_turn.send(order_id, 0, mishaps.get((order_id, 0), ""))
    with shop.transaction():
        later = [(order_id, step) for step in range(1, 6) for order_id in range(6)]
        in_turn.send_many((*each, mishaps.get(each, "")) for each in later)
    keep_alive(site, 3, lambda: len({tuple(key) for key in site.keys("end")}) == 36)

    for order_id in range(6):
        steps = [step for _, step in events_of(site, order_id)]
        assert steps == sorted(steps) and set(steps) == set(range(6))


def test_a_failed_job_holds_its_key_until_its_replay_has_gone_first_or_it_is_removed(site):
    held = [in_turn.send(order_id, 0, "refuse").message_id for order_id in (1, 2)]
    behind = [in_turn.send(order_id, 1).message_id for order_id in (1, 2, 3)]
    site.drain()
    assert site.keys("end") == [[3, 1]] and site.stats()["waiting"] == 2
    assert shop.find_job(behind[0]).state == "waiting"
    assert f"failed job {held[0]}" in site.json("jobs", "show", behind[0])["waits_for"]
    found = [each["check"] for each in site.json("doctor", "--max-wait", 0, code=1)["findings"]]
    assert "key-held" in found and "unserved" not in found

    site.file("mended", "")
    site.shop("failed", "replay", held[0], "--force")
    site.shop("failed", "remove", held[1], "--force")
    site.drain()
    assert events_of(site, 1)[1:] == [("start", 0), ("end", 0), ("start", 1), ("end", 1)]
    assert events_of(site, 2) == [("start", 0), ("start", 1), ("end", 1)]


def test_a_concurrency_holds_for_each_tenant_and_a_big_one_delays_no_other(site):
    two_each.send_many([("big", 0.02)] * 3000)
    workers = [site.worker() for _ in range(2)]
    site.wait_for(20)
    for _ in range(6):
        two_each.send("small", 0.02)
    wait_until(lambda: site.keys("end").count("small") == 6)
    for worker in workers:
        worker.stop()

    assert site.keys().count("big") < 1500
    for tenant in ("big", "small"):
        events = site.ledger("start") + site.ledger("end")
        steps = sorted(
            (e["at"], 1 if e["event"] == "start" else -1) for e in events if e["key"] == tenant
        )
        assert max(accumulate(step for _, step in steps)) in ((2,) if tenant == "big" else (1, 2))


def test_a_rate_holds_for_each_tenant(site):
    paced_each.send_many([("a",)] * 16)
    for _ in range(16):
        paced_each.send("b")
    for _ in range(2):
        site.worker()
    site.wait_for(32)

    times = {
        tenant: sorted(e["at"] for e in site.ledger() if e["key"] == tenant) for tenant in "ab"
    }
    for each in times.values():
        assert min(late - early for early, late in zip(each, each[5:], strict=False)) > 0.9
    assert times["b"][0] < times["a"][-1]
