import signal

from tests.support.site import wait_until
from tests.support.steered import count_up


def test_a_job_that_gets_further_outlasts_its_attempts_and_a_replay_goes_on_too(site):
    counter = site.make_counter()
    count_up.send(9, {2: "fail", 4: "fail", 6: "fail", 8: "refuse"})
    worker = site.worker()
    wait_until(site.failed)
    site.file("mended", "")
    site.shop("failed", "replay", "--all", "--force")
    site.wait_for(1, "end")
    worker.stop()

    assert site.keys() == [None, 1, 3, 5, 7] and counter() == 9


def test_a_job_that_gets_further_outlasts_more_crashes_than_fail_another(site):
    counter = site.make_counter()
    count_up.send(9, dict.fromkeys((2, 4, 6, 8), "die"))
    for _ in range(4):
        site.worker().finish(-signal.SIGKILL)
        site.sql("UPDATE shop_jobs SET lease_until = 1 WHERE state > 0")
    site.worker()
    site.wait_for(1, "end")

    assert site.keys() == [None, 1, 3, 5, 7] and counter() == 9


def test_a_stopping_worker_commits_the_next_checkpoint_and_hands_the_job_back(site):
    counter = site.make_counter()
    count_up.send(5, {3: "wait"})
    worker = site.worker()
    site.wait_for(1, "waiting")
    worker.terminate()
    wait_until(lambda: "Waiting for job" in worker.log)
    site.file("go-on", "")
    worker.finish()
    assert counter() == 3 and site.sql("SELECT state, attempts, deaths FROM shop_jobs") == [
        (0, 0, 0)
    ]

    site.drain()
    assert site.keys() == [None, 3] and counter() == 5


def test_a_worker_that_was_frozen_and_lost_the_job_cannot_commit(site):
    counter = site.make_counter()
    count_up.send(5, {1: "wait"})
    frozen = site.worker()
    site.wait_for(1, "waiting")
    site.freeze(frozen)
    site.file("go-on", "")
    rival = site.worker()
    site.wait_for(1, "end")
    rival.stop()
    frozen.send_signal(signal.SIGCONT)

    assert "lost its lease" in frozen.stop()
    site.drain()
    assert counter() == 5 and site.keys("end") == [5]
