import signal

import pytest

from tests.support.jobs import limited, look_around, work
from tests.support.proxy import Proxy
from tests.support.site import wait_until


def test_a_worker_without_a_queue_warns_even_when_quiet(inline_site):
    log = inline_site.drain("--quiet")
    assert "No queue is configured" in log and "INFO" not in log


def test_the_first_line_says_what_the_worker_runs_with(site):
    site.file(".env.local", "MAILER_DSN=smtp://user:secret@mail.example:587\n")
    first = site.drain("async").splitlines()[0]
    assert all(fact in first for fact in ("test", ".env.local", "async", "smtp://mail.example:587"))
    assert "secret" not in first


def test_an_unknown_queue_lists_the_known_ones(site):
    assert 'Did you mean "async"? The queues are: async, async_heavy' in site.worker(
        "asnyc"
    ).finish(2)


@pytest.mark.parametrize("limit", [("--time-limit", "4"), ("--memory-limit", "1M")])
def test_a_limit_is_looked_at_between_jobs_only(site, limit):
    work.send_many([("first", "sleep", 4), ("second",)])
    site.worker(*limit, "--threads", "1").finish()
    assert site.keys() == site.keys("end") == ["first"]


def test_a_job_past_its_time_limit_is_interrupted(site):
    limited.send("spinning", "spin")
    site.drain()
    assert "time limit" in site.failed()[0]["reason"]


def test_a_job_that_stays_blocked_ends_its_worker_after_the_other_jobs(site):
    limited.send("blocked", "block")
    work.send("neighbour", "sleep", 7)
    site.worker().finish(1)
    assert site.keys("end") == ["neighbour"]
    assert [(job["actor"], job["attempts"]) for job in site.failed()] == [("tests.limited", 1)]


def test_retry_later_sets_the_wait_and_counts_as_an_attempt(site):
    work.send("throttled", "later", 500)
    site.drain()
    ((attempts, due),) = site.sql("SELECT attempts, available_at FROM shop_jobs")
    assert attempts == 1 and due == pytest.approx(site.ledger()[0]["at"] + 500, abs=5)


def test_each_job_starts_on_a_clean_slate(sql_site):
    site = sql_site
    worker = site.worker("--threads", "1", DEFAULT_URI="https://shop.example/store")
    look_around.send("first")
    site.wait_for(1)
    site.shop("setting", "set", "colour", "blue")
    look_around.send("second")
    first, second = site.wait_for(2)
    worker.stop()

    assert (first["colour"], second["colour"]) == ("none", "blue")
    assert (second["g"], second["session"], second["cache"]) == ([], {}, [])
    assert second["root"] == "https://shop.example/store/"


def test_no_reset_skips_the_hooks(site):
    look_around.send_many([("first",), ("second",)])
    site.drain("--threads", "1", "--no-reset")
    assert site.ledger()[1]["cache"] == ["first"]


@pytest.mark.parametrize("database", ["postgresql", "mysql"])
def test_a_connection_that_the_server_closed_costs_no_attempt(make_site, database):
    site = make_site(database, MESSENGER_RETRY_DELAYS="600")
    with Proxy(site.settings["DATABASE_URL"]) as proxy:
        worker = site.worker(DATABASE_URL=proxy.url)
        look_around.send_many((str(number),) for number in range(40))
        site.wait_for(40)
        wait_until(lambda: site.stats()["running"] == 0)
        proxy.cut()
        look_around.send_many((str(number),) for number in range(40))
        site.wait_for(80)
        assert "failed at attempt" not in worker.stop()


@pytest.mark.parametrize(
    "command", [("stop-workers",), ("cache", "clear"), ("module", "enable", "shop.catalog")]
)
def test_a_restart_stops_only_the_workers_that_started_before_it(site, command):
    before = site.ready_worker()
    site.shop(*command)
    assert "a restart was requested" in before.finish()
    assert "nothing more is due" in site.drain()


def test_a_job_that_asks_for_a_restart_is_acknowledged_first(sql_site):
    work.send("deploy", "restart")
    sql_site.worker().finish()
    assert sql_site.sql("SELECT count(*) FROM shop_jobs") == [(0,)]
    assert sql_site.keys("end") == ["deploy"]


def test_jobs_left_in_sql_run_even_if_the_dsn_is_now_empty(site):
    work.send("left")
    site.drain(MESSENGER_TRANSPORT_DSN="")
    assert site.keys("end") == ["left"]


@pytest.mark.parametrize("how", ["skip", "false"])
def test_an_odd_exception_is_a_failure_like_any_other(site, how):
    limited.send("odd", how)
    assert "failed for good at attempt 1" in site.drain()
    assert "jobs.py" in site.shop("failed", "show", 1, "-vv").stdout


def test_a_job_can_terminate_its_own_child_process(site):
    work.send("parent", "fork")
    site.drain()
    assert site.keys("child") == [-signal.SIGTERM]


def test_a_worker_says_when_its_database_has_gone_silent(make_site):
    site = make_site("mysql")
    with Proxy(site.settings["DATABASE_URL"]) as proxy:
        worker = site.ready_worker(DATABASE_URL=proxy.url)
        proxy.silence()
        wait_until(lambda: "locked or silent" in worker.log)
        proxy.up()
        work.send("afterwards")
        site.wait_for(1, "end")
