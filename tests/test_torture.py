import pytest

from benchmarks.torture import SETTINGS, Torture
from benchmarks.torture_audit import (
    FailedJob,
    Fault,
    failed_jobs_in,
    had_to_fail,
    is_listed_again_for_a_copy,
    made_again_after_a_fault,
    made_on_thawing,
    may_repeat,
)
from shop.failed.store import KILLED_REASON
from shop.jobs.reasons import GENERIC_REASON
from tests.support.servers import BACKENDS


@pytest.mark.timeout(400)
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_short_torture_run_loses_nothing(make_site, backend):
    counts, wrongs = Torture(make_site(backend, **SETTINGS), jobs=4000, seed=1).run()
    assert wrongs == {} and counts["committed"] == 4000 and counts["kill"], wrongs


def test_the_torture_command_fails_when_a_guarantee_is_removed(site):
    options = ["sqlite", "--jobs", "2000", "--sabotage", "--no-bad-day"]
    assert "FAILED: {'lost': " in site.python("-m", "benchmarks.torture", *options).finish(1, 170)


def test_the_torture_command_refuses_a_back_end_that_it_does_not_know(site):
    options = ["mariadb", "--jobs", "200", "--no-bad-day"]
    assert "no back end is named" in site.python("-m", "benchmarks.torture", *options).finish(2)


def test_the_audit_knows_a_killer_that_is_listed_with_no_description(make_site):
    site = make_site("sqlite", **SETTINGS)
    site.python("-c", "from benchmarks.torture_jobs import job; job.send(777, 0)").finish()
    site.sql("UPDATE shop_jobs SET deaths = 4")
    site.drain()
    assert [job["description"] for job in site.failed()] == ["torture.job"]
    assert [(job.key, had_to_fail(job)) for job in failed_jobs_in(site)] == [(777, True)]


@pytest.mark.parametrize(
    ("actor", "key", "reason", "is_expected"),
    [
        ("torture.job", 57, GENERIC_REASON, True),
        ("torture.job", 57, KILLED_REASON, False),
        ("torture.job", 777, "Unreadable job: it names another queue", False),
        ("torture.job", 1, KILLED_REASON, False),
        ("torture.count", None, GENERIC_REASON, False),
    ],
)
def test_a_job_may_fail_only_for_the_fault_that_it_was_given(actor, key, reason, is_expected):
    assert had_to_fail(FailedJob(actor, key, reason, origin="")) == is_expected


@pytest.mark.parametrize(
    ("fault", "lock_waits", "is_excused"),
    [
        (Fault("kill", 1, 12, 12), [], True),
        (Fault("kill", 2, 12, 12), [], False),
        (Fault("kill", 1, 14, 14), [], False),
        (Fault("kill", 1, 14, 14), [(10, 15)], True),
        (Fault("kill", 1, 17, 17), [(10, 15)], False),
        (Fault("kill", 1, 14, 14), [(13, 18)], False),
        (Fault("kill", 1, 14, 14), [(13, 13), (12, 12)], True),
        (Fault("kill", 1, 14, 14), [(12, 12)], False),
        (Fault("kill", 1, 12, 12), [(5, 5)], True),
        (Fault("freeze", 2, 10, 15), [(10, 15)], False),
    ],
)
def test_only_a_fault_before_the_acknowledgement_excuses_a_repeat(fault, lock_waits, is_excused):
    assert may_repeat(1, 10, 11, [fault], lock_waits) == is_excused


def test_only_a_row_that_a_long_frozen_worker_makes_as_it_thaws_excuses_a_repeat():
    faults = [Fault("freeze", 1, 10, 15), Fault("freeze", 2, 14.5, 15)]
    made = {"on thawing": (1, 15.1), "before": (1, 9.9), "later": (1, 17), "brief": (2, 15.1)}
    rows = [{"key": key, "process": process, "at": at} for key, (process, at) in made.items()]
    assert made_on_thawing(rows, faults, lease=2.4) == {"on thawing": 1}


@pytest.mark.parametrize(
    ("fault", "made_at", "copies"),
    [
        (Fault("cut", None, 10.1, 10.1), [10, 13], 1),
        (Fault("freeze", 1, 10.1, 15), [10, 13, 16], 1),
        (Fault("cut", None, 10.1, 10.1), [10], 0),
        (Fault("kill", 2, 10.1, 10.1), [10, 13], 0),
        (Fault("kill", 1, 12, 12), [10, 13], 0),
        (Fault("cut", None, 9.9, 9.9), [10, 13], 1),
        (Fault("cut", None, 8, 8), [10, 13], 0),
    ],
)
def test_a_second_row_is_excused_only_by_a_fault_close_to_the_first(fault, made_at, copies):
    rows = [{"key": 7, "process": 1, "at": at} for at in made_at]
    assert made_again_after_a_fault(rows, [fault])[7] == copies


@pytest.mark.parametrize(
    ("rows", "never_replayed", "possible_copies", "is_excused"),
    [(2, 1, 1, True), (1, 1, 1, False), (2, 1, 0, False), (2, 2, 1, False), (3, 1, 1, False)],
)
def test_only_a_copy_of_a_replayed_job_excuses_a_second_failed_row(
    rows, never_replayed, possible_copies, is_excused
):
    assert is_listed_again_for_a_copy(rows, never_replayed, possible_copies) == is_excused
