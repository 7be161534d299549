"""Jobs that fail for good, and other people's outages."""

from shop import find_job
from tests.support.site import wait_until
from tests.support.steered import charge, keep_trying, push_to_erp, webhook


def test_on_failure_is_sent_once_for_each_failure_whatever_its_cause(site):
    charge.send_with_options(args=(3, "die"), delay=1)
    site.sql("UPDATE shop_jobs SET deaths = 2")
    charge.send_many([(0, "fine"), (1, "raise"), (2, "spin")])
    site.send(charge.actor_name, "unreadable", "raise")
    site.drain()
    assert sorted(site.keys("refund")) == [1, 2, 3] and len(site.failed()) == 4


def test_a_snooze_spends_no_attempt(site):
    push_to_erp.send(1, 0.05, False)
    site.worker()
    site.wait_for(3)
    site.file("mended", "")
    site.wait_for(1, "end")
    assert {each["attempt"] for each in site.ledger()} == {1} and site.failed() == []


def test_a_whole_actor_is_held_on_every_worker_and_one_job_probes(site):
    push_to_erp.send_many((number, 600, True) for number in range(60))
    site.drain("--threads", "1")
    site.drain()
    assert len(site.keys()) == 1
    assert "actor-held" in [each["check"] for each in site.json("doctor", code=1)["findings"]]

    site.sql("UPDATE shop_switches SET since = 1 WHERE kind = 'hold'")
    site.worker("--limit", "1").finish()
    assert len(site.keys()) == 2

    site.file("mended", "")
    site.sql("UPDATE shop_switches SET since = 1 WHERE kind = 'hold'")
    site.worker()
    site.wait_for(58, "end")
    assert site.sql("SELECT name FROM shop_switches WHERE kind = 'hold'") == []


def test_retry_for_bounds_retries_and_snoozes(site):
    keep_trying.send_many([(False,), (True,)])
    for seconds_gone, failed in ((0, 0), (3000, 0), (700, 2)):
        site.sql("UPDATE shop_jobs SET available_at = 1")
        site.sql("UPDATE shop_job_records SET trying_since = trying_since - :s", s=seconds_gone)
        site.drain()
        assert len(site.failed()) == failed
    assert sorted(job["attempts"] for job in site.failed()) == [1, 3]


def test_unique_for_drops_what_was_seen_unless_that_failed_for_good(site):
    workers = [site.ready_worker() for _ in range(2)]
    ids = [webhook.send("paid").message_id for _ in range(20)]
    webhook.send_many([("broken", "refuse"), ("retrying", "fail")])
    wait_until(lambda: site.failed() and site.stats()["delayed"])
    ids += [webhook.send(event).message_id for event in ("paid", "retrying", "broken")]
    wait_until(lambda: site.sql("SELECT count(*) FROM shop_jobs") == [(1,)])
    for worker in workers:
        worker.stop()

    assert sorted(site.keys()) == ["broken", "broken", "paid", "retrying"]
    assert sorted(find_job(each).state for each in ids) == ["cancelled"] * 21 + ["done"] * 2


def test_a_replay_of_many_leaves_out_a_job_whose_on_failure_was_sent(site):
    first = charge.send(1, "raise").message_id
    charge.send(2, "raise")
    webhook.send("broken", "refuse")
    worker = site.worker()
    wait_until(lambda: len(site.failed()) == 3)
    worker.stop()
    assert sorted(job["handled"] for job in site.failed()) == [False, True, True]
    assert site.json("jobs", "show", first)["handled"]

    told = site.shop("failed", "replay", "--all", "--force").output
    assert "Replayed: 1" in told and "on_failure job was sent: 2" in told
    site.shop("failed", "replay", *(job["id"] for job in site.failed()), "--force", code=1)
    assert "on_failure job was sent." in site.shop("failed", "replay", first, stdin="y\n").output
    site.shop("failed", "replay", "--all", "--force", "--include-handled")
    assert site.failed() == []
