from pathlib import Path

import pytest

import shop
from tests.support.jobs import unique, work


@pytest.fixture(autouse=True)
def _modules(monkeypatch):
    monkeypatch.setenv("SHOP_MODULES", "tests.support.jobs")
    monkeypatch.setenv("SHOP_ALLOWED_ACTORS", create_file.actor_name)


@shop.actor
def create_file():
    Path("once").touch(exist_ok=False)


def test_jobs_wait_until_they_are_drained_with_delays_skipped(jobs):
    work.send_with_options(args=("later",), delay=3_600_000)
    unique.send_many([("same",), ("same",)])

    assert [(job.arguments["key"], job.delay) for job in jobs.sent(work)] == [("later", 3600)]
    assert not Path("ledger").exists()
    assert jobs.drain() == 2


def test_a_failed_job_fails_the_test_unless_it_is_expected(jobs):
    work.send("a", "fail", "boom")
    with pytest.raises(AssertionError, match=r"tests.work\(key='a'.* after 4 attempt.*boom"):
        jobs.drain()

    work.send("b", "refuse", "Declined.")
    jobs.drain(may_fail=True)
    assert (jobs.failed[-1].description, jobs.failed[-1].reason) == ("Work on b", "Declined.")


def test_a_job_that_cannot_run_twice_is_shown(jobs):
    create_file.send()
    with pytest.raises(AssertionError, match=r"not idempotent.*FileExistsError"):
        jobs.drain(twice=True)


def test_a_missing_job_is_shown_beside_those_that_were_sent(jobs):
    with pytest.raises(KeyError), shop.transaction():
        work.send("rolled back")
        raise KeyError
    work.send("other")
    with pytest.raises(AssertionError, match=r"(?s)key='rolled back'.*was not sent.*key='other'"):
        jobs.assert_sent(work, "rolled back")
