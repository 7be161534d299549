import signal
import time
from itertools import pairwise

from tests.support.jobs import heavy, other, work
from tests.support.site import REDELIVER_TIMEOUT, wait_until


def test_overlapping_workers_run_each_job_once(site):
    keys = [str(number) for number in range(600)]
    assert work.send_many((key, "sleep", 0.01) for key in keys) == 600
    assert site.stats()["waiting"] == 600

    for worker in [site.worker("--until-empty") for _ in range(3)]:
        worker.finish()

    assert sorted(site.keys("end")) == sorted(keys)
    assert site.stats()["waiting"] == 0


def test_queues_are_served_in_the_order_named(site):
    work.send_many((f"async {number}",) for number in range(20))
    other.send_many((f"other {number}",) for number in range(20))

    site.drain("other", "async", "--threads", "1")

    assert site.keys() == [
        f"{queue} {number}" for queue in ("other", "async") for number in range(20)
    ]


def test_heavy_jobs_run_one_at_a_time_and_mail_passes_them(site):
    heavy.send_many((f"import {number}", "wait", "go-on") for number in range(3))
    worker = site.worker()
    site.wait_for(1)
    work.send("mail")
    site.wait_for(1, "end")
    assert site.keys() == ["import 0", "mail"]

    site.file("go-on", "")
    site.wait_for(4, "end")
    worker.stop()


def test_a_delayed_job_waits_in_the_table_until_it_is_due(site):
    work.send_with_options(args=("tomorrow",), delay=86_400_000)
    worker = site.ready_worker()
    sent_at = time.time()
    work.send_with_options(args=("soon",), delay=1000)

    (entry,) = site.wait_for(1)
    worker.stop()

    assert entry["key"] == "soon" and entry["at"] >= sent_at + 0.99
    assert site.stats()["delayed"] == 1
    assert site.sql("SELECT count(*) FROM shop_jobs") == [(1,)]


def test_a_failing_job_is_retried_three_times_and_a_heavy_one_never(site):
    work.send("light", "fail")
    heavy.send("heavy", "fail")
    other.send("refused", "refuse", "The card was declined.")
    worker = site.worker()
    wait_until(lambda: len(site.failed()) == 3)
    worker.stop()

    failed = {job["queue"]: job for job in site.failed()}
    assert {queue: job["attempts"] for queue, job in failed.items()} == {
        "async": 4,
        "async_heavy": 1,
        "other": 1,
    }
    assert failed["async"]["description"] == "Work on light"
    assert failed["async_heavy"]["description"] == "tests.heavy"
    assert failed["other"]["reason"] == "The card was declined."
    assert "server" in failed["async"]["reason"]
    times = [entry["at"] for entry in site.ledger() if entry["key"] == "light"]
    waits = [later - earlier for earlier, later in pairwise(times)]
    assert all(wait >= 0.89 * least for wait, least in zip(waits, (0.1, 0.2, 0.3), strict=True))


def test_the_limit_starts_exactly_that_many_attempts(site):
    work.send_many((str(number),) for number in range(300))
    site.worker("--limit", "137").finish()
    assert len(site.keys()) == 137
    assert site.stats()["waiting"] == 163


def test_a_stop_finishes_what_runs_and_hands_back_the_rest(site):
    work.send_many((str(number), "wait", "go-on") for number in range(10))
    worker = site.worker("--threads", "2")
    site.wait_for(2)
    worker.send_signal(signal.SIGINT)
    wait_until(lambda: site.sql("SELECT count(*) FROM shop_jobs WHERE state = 1") == [(2,)])
    site.file("go-on", "")
    worker.finish()

    assert sorted(site.keys()) == sorted(site.keys("end")) == ["0", "1"]
    assert site.stats()["waiting"] == 8


def test_a_job_that_outlasts_its_lease_runs_once_even_during_a_stop(site):
    work.send("long", "wait", "go-on")
    holder = site.worker()
    site.wait_for(1)
    holder.terminate()
    rival = site.ready_worker()
    wait_until(lambda: time.time() > site.ledger()[0]["at"] + REDELIVER_TIMEOUT * 1.5)
    site.file("go-on", "")
    holder.finish()
    rival.stop()

    assert site.keys() == site.keys("end") == ["long"]
    assert site.sql("SELECT count(*) FROM shop_jobs") == [(0,)]


def test_a_worker_does_not_hoard_slow_jobs(site):
    work.send_many(
        [
            *((f"quick {n}",) for n in range(300)),
            *((f"slow {n}", "wait", "go-on") for n in range(4)),
        ]
    )
    first = site.worker("--threads", "2")
    site.wait_for(302)
    second = site.worker("--threads", "2")

    assert {entry["process"] for entry in site.wait_for(304)[-4:]} == {first.pid, second.pid}
