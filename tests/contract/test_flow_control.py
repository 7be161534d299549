from concurrent.futures import ThreadPoolExecutor

import pytest

import shop
from tests.support.jobs import hourly, other, paced, paired, unique, work
from tests.support.site import wait_until


def test_equal_jobs_that_wait_run_once(site):
    def send_some(_):
        with shop.transaction():
            unique.send("a")
        unique.send_many([("a",), ("b",), ("a",)])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send_some, range(8)))
    for worker in [site.worker("--until-empty") for _ in range(2)]:
        worker.finish()

    assert sorted(site.keys()) == ["a", "b"]


def test_a_unique_job_is_accepted_again_once_it_has_started_and_survives_a_kill(site):
    unique.send("a", "wait", "go-on")
    doomed = site.worker()
    site.wait_for(1)
    unique.send("a")
    site.wait_for(1, "end")
    doomed.kill()
    doomed.wait()
    site.file("go-on", "")

    site.worker()
    assert len(site.wait_for(2, "end")) == 2


def test_a_rate_holds_across_workers_and_a_kill(site):
    workers = [site.ready_worker() for _ in range(3)]
    paced.send_many((str(number),) for number in range(45))
    site.wait_for(15)
    workers[0].kill()
    wait_until(lambda: len(set(site.keys("end"))) == 45)

    times = sorted(entry["at"] for entry in site.ledger())
    assert min(later - earlier for earlier, later in zip(times, times[10:], strict=False)) >= 1


def test_jobs_that_are_held_back_spend_no_attempt_and_delay_no_other(site):
    hourly.send_many((str(number),) for number in range(3000))
    work.send("plain")
    worker = site.worker("--threads", "1")
    site.wait_for(2, "end")
    worker.stop()

    assert sorted(site.keys()) == ["0", "plain"]
    assert site.sql("SELECT count(*), max(attempts) FROM shop_jobs") == [(2999, 0)]


def test_a_concurrency_limit_holds_and_a_dead_workers_slots_come_back(site):
    paired.send_many([("first", "wait", "never"), ("second", "wait", "never")])
    doomed = site.worker()
    site.wait_for(2)
    paired.send_many((str(number), "sleep", 0.1) for number in range(12))
    site.ready_worker()
    site.ready_worker()
    assert len(site.keys()) == 2
    doomed.kill()
    doomed.wait()
    site.file("never", "")
    ends = site.wait_for(14, "end")

    steps = sorted(
        [(each["at"], 1) for each in site.ledger()[2:]] + [(each["at"], -1) for each in ends]
    )
    assert max(sum(step for _, step in steps[:index]) for index in range(len(steps))) <= 2


def test_a_pause_reaches_every_worker_and_survives_a_restart(site):
    first = site.ready_worker()
    site.shop("pause", "async")
    work.send("held")
    site.drain()
    first.kill()
    assert site.keys() == []
    assert site.stats()["paused"] is True and site.stats()["waiting"] == 1

    site.ready_worker()
    site.shop("resume", "async")
    site.wait_for(1, "end")


def test_a_backlog_under_a_concurrency_limit_delays_no_other_job(site):
    paired.send_many((str(number), "sleep", 0.01) for number in range(3000))
    worker = site.worker()
    site.wait_for(20)
    work.send("same queue")
    other.send("later queue")
    wait_until(lambda: {"same queue", "later queue"} <= set(site.keys()))
    worker.stop()
    assert len(site.keys()) < 1500


@pytest.mark.parametrize("damage", ["deaths = 3", "body = 'garbage'"])
def test_a_unique_job_that_is_bound_to_fail_stands_for_no_other(site, damage):
    unique.send("a")
    site.sql(f"UPDATE shop_jobs SET {damage}")
    unique.send("a")
    site.drain()
    assert site.keys() == ["a"] and len(site.failed()) == 1


def test_a_unique_job_that_always_fails_and_is_sent_again_still_fails_for_good(site):
    for _ in range(2):
        unique.send("a", "fail")
        site.drain(MESSENGER_RETRY_DELAYS="600")
    assert [job["attempts"] for job in site.failed()] == [2]


def test_a_fresh_equal_does_not_wipe_out_a_unique_jobs_crashes(site):
    unique.send_with_options(args=("a",), delay=600_000)
    site.sql("UPDATE shop_jobs SET deaths = 1")
    unique.send("a", "later", 600)
    site.drain()
    assert site.sql("SELECT deaths FROM shop_jobs") == [(1,)]
