import pytest

from shop import cancel_job, find_job
from tests.support.jobs import other, work
from tests.support.steered import total, webhook


@pytest.fixture
def site(sql_site):
    """One job in each state."""
    total.send(1)
    work.send("broken", "refuse")
    sql_site.drain()
    cancel_job(total.send(2).message_id)
    work.send("running")
    sql_site.sql("UPDATE shop_jobs SET state = 1, lease_until = 9e9")
    other.send("waiting")
    work.send_with_options(args=("delayed",), delay=600_000)
    return sql_site


def states(site, *filters):
    return [job["state"] for job in site.json("jobs", "list", *filters)]


def test_the_listing_has_the_newest_first_and_each_filter_holds(site):
    assert states(site)[:4] == ["delayed", "waiting", "running", "cancelled"]
    for state in ("waiting", "delayed", "running", "done", "failed", "cancelled"):
        assert states(site, "--state", state.upper()) == [state]
    assert states(site, "--queue", "other") == ["waiting"]
    assert states(site, "--actor", "tests.work") == ["delayed", "running", "failed"]
    assert states(site, "--actor", "tests.work", "--state", "running") == ["running"]
    assert states(site, "--search", "WORK ON DEL") == ["delayed"]
    assert states(site, "--search", "order 1") == ["done"]
    assert "--max shows more" in site.shop("jobs", "list", "--max", 5).stderr
    assert "Did you mean" in site.shop("jobs", "list", "--queue", "asnyc", code=2).stderr

    site.sql("UPDATE shop_jobs SET lease_until = 1 WHERE state = 1")
    assert states(site, "--state", "waiting") == 2 * ["waiting"]


def test_a_cancel_by_filter_says_what_was_out_of_reach(site):
    work.send_many((str(number),) for number in range(1200))
    assert "Say which" in site.shop("jobs", "cancel", "--force", code=2).stderr
    site.shop("jobs", "cancel", "--all", stdin="y\n", code=1)

    report = site.shop("jobs", "cancel", "--all", "--actor", "tests.work", "--force").stdout
    assert "Cancelled: 1201." in report and "Out of reach: 1 running" in report
    left = [states(site, "--state", each) for each in ("waiting", "running")]
    assert left == [["waiting"], ["running"]]


def test_run_now_takes_only_delayed_jobs(site):
    assert "Due now: 1." in site.shop("jobs", "run-now", "--all", stdin="y\n").stdout
    job_id = site.json("jobs", "list", "--state", "running")[0]["id"]
    assert "Not delayed" in site.shop("jobs", "run-now", job_id, "--force", code=1).stderr
    assert states(site, "--state", "waiting") == 2 * ["waiting"]


def test_records_are_hidden_and_purged_on_time_but_for_those_still_needed(site):
    done = site.json("jobs", "list", "--state", "done")[0]["id"]
    webhook.send("a")
    site.drain("async")
    for table in ("shop_job_records", "shop_started_keys"):
        site.sql(f"UPDATE {table} SET expires_at = 1")
    assert (
        find_job(done) is None
        and "does not say whether it ran" in site.shop("jobs", "show", done, code=1).stderr
    )

    site.shop("schedule", "run", "maintenance-purge")
    assert site.sql("SELECT actor FROM shop_job_records") == [("tests.work",)]
    assert site.sql("SELECT job_id FROM shop_started_keys") == []


def test_a_result_that_cannot_be_stored_is_said_so_and_the_job_is_done(make_site):
    site, job_id = make_site("sqlite"), total.send(0).message_id
    site.drain()
    found = find_job(job_id)
    assert (found.state, found.result, site.keys()) == ("done", None, [0])
    assert "cannot be stored" in found.reason


def test_shop_keep_days_keeps_every_actors_jobs(make_site):
    site, job_id = make_site("redis", SHOP_KEEP_DAYS="0.5"), work.send("a").message_id
    assert find_job(job_id).state == "waiting"
    site.drain()
    assert find_job(job_id).state == "done" and find_job("nonsense") is None


def test_a_job_that_replaces_a_retrying_one_is_not_dropped_as_its_repeat(make_site):
    site = make_site("sqlite")
    webhook.send("paid", "fail")
    site.drain()
    sent = webhook.send_with_options(args=("paid",), replace=True)
    site.drain()
    assert find_job(sent.message_id).state == "done"
