"""What the doctor must see on a day when every server answers."""

import json
import sqlite3
from contextlib import closing

import pytest

import shop
from shop.db.server_checks import why_unfit_by_variables
from shop.health import alerts
from shop.health.marker import Marker
from tests.health.test_doctor import MAILER, checks
from tests.support.jobs import work
from tests.support.servers import free_port, read_only
from tests.support.site import wait_until


@pytest.fixture
def site(make_site):
    return make_site("sqlite", MAILER_DSN=MAILER)


def findings(site, *arguments):
    return {each["check"]: each for each in site.json("doctor", *arguments, code=None)["findings"]}


@pytest.mark.parametrize("database", ["postgresql", "mysql"])
def test_a_database_that_refuses_writes_is_critical_and_alerted_once(make_site, web, database):
    site = make_site(database, MAILER_DSN=MAILER, SHOP_ALERT_URLS=f"json://{web.address}")
    with read_only(site.settings["DATABASE_URL"]):
        site.runtime.database.engine.dispose()
        alerts.check_and_alert(site.runtime)
        assert checks(site, "--alert", code=2) == ["database"]
    assert checks(site, "--alert", code=0) == []
    outage, recovery = (post["message"] for post in web.posts)
    assert "read-only" in outage and recovery == "Recovered: the database."


def test_an_outage_is_alerted_once_though_its_marker_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    marker, seen = Marker(tmp_path / "file" / "marker"), []
    for _ in range(2):
        with marker.at_most_every(3600) as is_due:
            seen.append(is_due)
    assert seen == [True, False]


@pytest.mark.parametrize("database", ["postgresql", "mysql"])
def test_an_old_transaction_is_named(make_site, database):
    site = make_site(database, MAILER_DSN=MAILER)
    with site.runtime.database.snapshot() as held:
        held.exec_driver_sql("SELECT count(*) FROM shop_jobs")
        own_id = "pg_backend_pid()" if database == "postgresql" else "CONNECTION_ID()"
        session = held.exec_driver_sql(f"SELECT {own_id}").scalar()
        found = wait_until(lambda: findings(site, "--max-wait", 1).get("old-transaction"))
    assert f"session {session}." in found["problem"]


def test_a_pool_that_is_smaller_than_the_threads_is_found(site):
    site.declare(
        """
        import flask, sqlalchemy as sa
        app = flask.Flask("host")
        shop.Shop(app, engine=sa.create_engine(os.environ["DATABASE_URL"]))
        """,
        SHOP_APP="host",
    )
    site.ready_worker("--threads", "15")
    assert checks(site, code=0) == []
    site.ready_worker("--threads", "16")
    assert checks(site, code=1) == ["small-pool"]


def test_a_job_that_runs_far_longer_than_its_actors_others_is_named(site):
    work.send_many((str(number),) for number in range(5))
    job_id = work.send("hung", "wait", "never").message_id
    site.worker()
    assert job_id in wait_until(lambda: findings(site, "--max-wait", 1).get("long-job"))["problem"]
    assert checks(site, code=0) == []


def test_a_job_with_no_history_is_named_after_an_hour(site):
    site.drain()
    for seconds, expected in ((3500, []), (3700, ["long-job"])):
        report = json.dumps({"running": [["some-id", "tests.work", seconds]]})
        site.sql("UPDATE shop_workers SET alive_until = 9e9, report = :report", report=report)
        assert checks(site, "--max-wait", 1, code=None) == expected


def test_an_actor_whose_every_attempt_fails_is_named_until_one_succeeds(sql_site):
    site = sql_site
    site.configure(MAILER_DSN=MAILER, MESSENGER_RETRY_DELAYS="600")
    work.send("fine")
    site.drain()
    for count, expected in ((4, []), (1, ["actor-failing"])):
        work.send_many([("a", "fail")] * count)
        site.drain()
        assert checks(site, code=None) == expected
    work.send("fine")
    site.drain()
    assert checks(site, code=0) == []


def test_a_task_is_late_though_no_scheduler_ever_started(site):
    site.shop("migrate")
    site.sql("UPDATE shop_switches SET since = since - 700 WHERE name = 'sale-check'")
    assert checks(site, code=1) == ["task-late"]


def test_a_task_that_another_scheduler_turned_off_is_named(site):
    site.command("schedule", "run", SHOP_SCHEDULE_SALE_CHECK="").finish()
    assert checks(site, code=1) == ["task-differs"]


def test_an_empty_queue_that_nobody_serves_is_mentioned_and_changes_no_exit_code(site):
    site.drain("async", "mailing", "other")
    note, scheduler = site.json("doctor", code=0)["notes"]
    assert "No scheduler" in scheduler["problem"]
    assert "async_heavy" in note["problem"] and "async_heavy" in site.shop("doctor").stdout


def test_a_server_that_cannot_hold_the_queue_is_named_with_its_reason():
    assert "ROW" in why_unfit_by_variables({"log_bin": "ON", "binlog_format": "STATEMENT"})
    assert "GET_LOCK" in why_unfit_by_variables({"pxc_strict_mode": "ENFORCING"})
    assert why_unfit_by_variables({"log_bin": "OFF", "binlog_format": "STATEMENT"}) is None


def test_a_transfer_says_that_its_worker_died_unless_it_may_be_keeping_sqlites_lock(site):
    transfer = shop.transfers.start_import("products", site.file("a.csv", "ref,title\nA,Mug\n"))
    site.sql("UPDATE shop_jobs SET state = 1, token = 1, lease_until = 1")
    site.sql("UPDATE shop_transfers SET state = 'running', job_id = (SELECT job_id FROM shop_jobs)")
    assert "worker died" in site.shop("transfer", "show", transfer.id, code=None).output

    with closing(sqlite3.connect(site.runtime.database.engine.url.database)) as importing:
        importing.execute("BEGIN IMMEDIATE")
        assert shop.transfers.find_transfer(transfer.id).state == "running"


def test_an_outage_of_the_failed_jobs_own_database_hides_no_other_fault(site):
    site.configure(
        MESSENGER_FAILURE_TRANSPORT_DSN=f"postgresql://shop@127.0.0.1:{free_port()}/none"
    )
    site.shop("pause", "async")
    assert checks(site, code=2) == ["database", "paused"]
