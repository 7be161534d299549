import os
import sys
from unittest.mock import Mock

import pytest

from shop.brokers.claims import Claim
from shop.brokers.dsn import Queue
from shop.jobs.delivery import Delivery
from shop.jobs.outcomes import RELEASED
from shop.worker.process.children import Command
from shop.worker.trials import MOST_TRIALS, Trials
from tests.support.jobs import work
from tests.support.site import wait_until


def test_a_suspect_is_tried_in_a_child_while_the_other_jobs_go_on(site):
    work.send("suspect", "wait", "go-on")
    site.sql("UPDATE shop_jobs SET deaths = 2")
    worker = site.worker("--threads", "1")
    (suspect,) = site.wait_for(1)
    work.send("neighbour")
    (neighbour,) = site.wait_for(1, "end")
    worker.terminate()
    site.file("go-on", "")

    assert "lost its lease" not in worker.finish()
    assert suspect["process"] != worker.pid == neighbour["process"]
    assert site.keys("end") == ["neighbour", "suspect"]
    assert site.sql("SELECT count(*) FROM shop_jobs") == [(0,)]


def test_a_suspect_that_crashes_its_child_fails_and_the_worker_lives(site):
    work.send("killer", "die")
    site.sql("UPDATE shop_jobs SET deaths = 2")
    site.drain(MESSENGER_TRANSPORT_DSN="sql://default?redeliver_timeout=600")
    assert site.keys() == ["killer"] and "killed its worker" in site.failed()[0]["reason"]


def test_a_suspect_is_not_blamed_when_another_job_crashes_the_worker(site):
    work.send("suspect", "wait", "go-on")
    site.sql("UPDATE shop_jobs SET deaths = 2")
    worker = site.worker()
    site.wait_for(1)
    worker.kill()
    site.file("go-on", "")

    wait_until(lambda: site.sql("SELECT count(*) FROM shop_jobs") == [(0,)])
    assert site.keys("end") == ["suspect"] and site.failed() == []


def suspects(count):
    queue = Queue("async", "sql", "async")
    return [Delivery(Claim(b"", 1, number, crashes=2), queue, Mock()) for number in range(count)]


@pytest.mark.parametrize("program", [[sys.executable, "-c", "exit(3)"], [os.devnull]])
def test_a_child_that_cannot_start_costs_an_attempt_and_convicts_nobody(program):
    trials, (suspect,) = Trials(Command(program, ".", {}), {}), suspects(1)
    trials.add(suspect)
    wait_until(lambda: trials.advance(is_stopping=False) or suspect.ended_at)
    assert suspect.outcome.changes["attempts"] == 1 and "deaths" not in suspect.outcome.changes


def test_suspects_past_the_limit_step_back_and_a_stop_hands_back_the_rest():
    trials, (*taken, extra) = Trials(Command([], ".", {}), {}), suspects(MOST_TRIALS + 1)
    for suspect in [*taken, extra]:
        trials.add(suspect)
    trials.advance(is_stopping=True)
    assert all(each.ended_at and each.outcome is RELEASED for each in taken)
    assert extra.outcome.delay > 0


def test_a_crash_of_the_whole_container_convicts_only_a_suspect_that_was_alone(site):
    site.declare("""
        import psutil, signal
        @shop.actor
        def innocent():
            note("start", "innocent")
            wait_for_file("killed")
            if Path("killed").read_text() == str(os.getppid()):
                wait_for_file("never")
            note("end", "")

        @shop.actor
        def greedy():
            wait_for_file("ledger")
            Path("new").write_text(str(os.getppid())), Path("new").rename("killed")
            worker = psutil.Process().parent()
            others = [each for each in worker.children() if each.pid != os.getpid()]
            for process in (worker, *others, psutil.Process()):
                process.kill()
    """)
    site.send("host.innocent"), site.send("host.greedy")
    site.sql("UPDATE shop_jobs SET deaths = 2")
    for _ in range(2):
        site.worker().finish(-9)
    site.worker()
    assert [each["actor"] for each in wait_until(site.failed)] == ["host.greedy"] and site.keys(
        "end"
    )
