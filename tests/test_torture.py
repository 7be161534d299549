import pytest

from benchmarks.torture import SETTINGS, Torture
from benchmarks.torture_audit import Evidence, FailedJob, failed_jobs_in, had_to_fail
from shop.jobs.reasons import GENERIC_REASON, KILLED_REASON
from tests.support.servers import BACKENDS


@pytest.mark.timeout(400)
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_short_torture_run_loses_nothing(make_site, backend):
    counts, wrongs = Torture(make_site(backend, **SETTINGS), jobs=1600, seed=1).run()
    assert wrongs == {} and counts["committed"] == 1600 and counts["kill"], wrongs


@pytest.mark.timeout(420)
@pytest.mark.parametrize(
    ("sabotage", "finding"), [("lose", "'lost': "), ("double", "'repeated with no evidence': ")]
)
def test_the_torture_command_fails_when_a_guarantee_is_removed(site, sabotage, finding):
    options = ["sqlite", "--jobs", "2000", "--sabotage", sabotage, "--no-bad-day"]
    assert finding in site.python("-m", "benchmarks.torture", *options).finish(1, 400)


def test_the_torture_command_refuses_a_back_end_that_it_does_not_know(site):
    options = ["mariadb", "--jobs", "200", "--no-bad-day"]
    assert "no back end is named" in site.python("-m", "benchmarks.torture", *options).finish(2)


def test_the_audit_knows_a_killer_that_is_listed_with_no_description(make_site):
    site = make_site("sqlite", **SETTINGS)
    site.warm_python("-c", "from benchmarks.torture_jobs import job; job.send(777, 0)").finish()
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
    assert had_to_fail(FailedJob(actor, key, reason)) == is_expected


def evidence_of(story):
    """From lines such as "start 1, end 1, settled 1" about one job. A number is a claim."""
    entries = []
    for line in story.split(", "):
        event, _, token = line.rpartition(" ")
        entry = {"event": event, "key": 7, "token": token, "sender": 1, "replay": None}
        if event == "replayed start":
            entry |= {"event": "start", "replay": "replay-1"}
        elif event not in ("start", "end", "retry"):
            entry["key"] = [[7, token]]
        entries.append(entry)
    return Evidence(entries)


@pytest.mark.parametrize(
    ("before", "unexplained"),
    [
        ("start 1", 0),
        ("start 1, end 1", 0),
        ("start 1, retry 1, settled 1", 0),
        ("start 1, end 1, settled 1", 1),
        ("start 1, end 1, acknowledged 1", 1),
        ("start 1, end 1, acknowledged 1, delivered again 0", 0),
        ("start 1, end 1, settled 1, delivered again 0", 1),
        ("start 1, end 1, settled 1, replayed start 3, end 3", 0),
        ("start 2, retry 2", 1),
    ],
)
def test_a_second_start_needs_evidence(before, unexplained):
    evidence = evidence_of(f"{before}, start 2, end 2, settled 2")
    assert evidence.unexplained_repeats(7) == unexplained


@pytest.mark.parametrize(
    ("story", "unexplained"),
    [
        ("start 1, end 1, start 2, end 2", 0),
        ("start 1, start 2, end 1, end 2", 1),
        ("start 1, lapsed 1, start 2, end 1, end 2", 0),
        ("start 1, lapsed 3, start 2, end 1, end 2", 1),
        ("start 1, delivered again 0, start 2, end 2, end 1", 0),
    ],
)
def test_two_runs_may_overlap_only_if_a_lease_was_lost(story, unexplained):
    assert evidence_of(story).unexplained_overlaps(7) == unexplained
