import os
import shutil
import signal
import sys

import pytest

from shop.brokers.sql.counting import count_up_to
from shop.health import alerts
from tests.support.jobs import SECRET, work
from tests.support.proxy import Proxy
from tests.support.site import ROOT, wait_until
from tests.support.steered import two_each

MAILER = "smtp://127.0.0.1:1"


@pytest.fixture
def site(make_site):
    return make_site("sqlite", MAILER_DSN=MAILER)


def checks(site, *arguments, code):
    return [each["check"] for each in site.json("doctor", *arguments, code=code)["findings"]]


def test_a_shop_whose_workers_are_merely_absent_is_healthy(any_site):
    any_site.configure(MAILER_DSN=MAILER)
    any_site.drain()
    work.send("fresh")
    assert checks(any_site, code=0) == []


def test_a_queue_that_nobody_serves_is_critical(any_site):
    any_site.configure(MAILER_DSN=MAILER)
    work.send("stalled")
    wait_until(lambda: any_site.shop("doctor", "--max-wait", 0.1, code=None).exit_code)
    assert checks(any_site, "--max-wait", 0.1, code=2) == ["unserved"]


def test_a_queue_that_falls_behind_its_worker_is_a_warning(site):
    work.send_many([("slow", "wait", "never"), ("behind",)])
    site.ready_worker("--threads", "1")
    assert checks(site, "--max-wait", 0, code=1) == ["behind"]


@pytest.mark.parametrize(
    ("settings", "check", "code"),
    [
        ({"MAILER_DSN": ""}, "no-mailer", 1),
        ({"MAILER_DSN": "null://", "APP_ENV": "prod"}, "null-mailer", 2),
        ({"MAILER_DSN": "ftp://host"}, "settings", 2),
        ({"MESSENGER_TRANSPORT_DSN": "kafka://host"}, "settings", 2),
        ({"SHOP_DATA_DIR": f"{os.devnull}/var"}, "folder-unwritable", 2),
        ({"DATABASE_URL": "sqlite:///absent.db"}, "migrations", 2),
        ({"SHOP_MODULES": "shop.catalog,stock_sync"}, "migrations", 2),
    ],
)
def test_a_faulty_set_up_is_found(site, settings, check, code):
    site.configure(**settings)
    assert checks(site, code=code) == [check]


@pytest.mark.parametrize(
    ("backend", "variable", "check"),
    [
        ("postgresql", "DATABASE_URL", "database"),
        ("redis", "MESSENGER_TRANSPORT_DSN", "broker"),
        ("rabbitmq", "MESSENGER_TRANSPORT_DSN", "broker"),
    ],
)
def test_an_outage_is_found_and_alerted_once(make_site, web, backend, variable, check):
    site = make_site(backend, MAILER_DSN=MAILER, SHOP_ALERT_URLS=f"json://{web.address}")
    with Proxy(site.settings[variable]) as proxy:
        proxy.down()
        site.configure(**{variable: proxy.url})
        assert checks(site, "--alert", code=2) == checks(site, "--alert", code=2) == [check]
        proxy.up()
        assert checks(site, "--alert", code=0) == []
    assert ["Recovered" in post["message"] for post in web.posts] == [False, True]


def test_failed_jobs_and_failed_or_late_tasks_are_found(site):
    work.send("a", "refuse")
    site.drain()
    site.file("break-task", "")
    site.shop("schedule", "run", "tick", code=1)
    site.shop("schedule", "run")
    site.sql("UPDATE shop_tasks SET next_run_at = next_run_at - 700 WHERE name = 'sale-check'")
    assert checks(site, code=1) == ["failed-jobs", "task-failed", "task-late"]


def test_a_task_that_never_ends_is_found(site):
    site.file("be-slow", "")
    site.worker("scheduler")
    site.wait_for(1)
    site.sql("UPDATE shop_tasks SET next_run_at = next_run_at - 700 WHERE name = 'slow'")
    assert checks(site, code=1) == ["task-slow"]


def test_a_worker_that_differs_is_found(site):
    other = {"SHOP_RELEASE": "v1", "MAILER_DSN": "null://", "SHOP_DATA_DIR": "elsewhere"}
    site.ready_worker(**other, MESSENGER_TRANSPORT_DSN="sql://default?queue_name=old")
    site.sql("UPDATE shop_workers SET interpreter = 'Python 3.0'")
    report = site.shop("doctor", code=1).stdout
    assert all(f"another {what}" in report for what in ("release", "interpreter", "mailer", "DSN"))
    assert "does not share this data folder" in report


def test_waiting_jobs_that_this_release_cannot_run_are_found(site):
    site.inject(b"{}")
    site.shop("pause", "async_heavy")
    assert checks(site, code=1) == ["paused", "unreadable"]
    site.sql("UPDATE shop_jobs SET queue = 'forgotten'")
    assert checks(site, code=2) == ["strays", "paused"]


def test_a_redis_that_may_evict_is_found(site, own_redis):
    url = own_redis("--maxmemory-policy", "allkeys-lru", "--requirepass", "p@ss")
    site.configure(MESSENGER_TRANSPORT_DSN=url.replace("//", "//default:p%40ss@") + "/3")
    assert checks(site, code=1) == ["eviction"]


def test_alerts_are_grouped_repeat_hourly_and_end_with_a_recovery(sql_site, web):
    site = sql_site
    site.configure(SHOP_ALERT_URLS=f"json://{web.address}")
    work.send_many((SECRET, "refuse", SECRET) for _ in range(50))
    for worker in [site.worker("--until-empty") for _ in range(2)]:
        worker.finish()
    alerts.check_and_alert(site.runtime)
    assert len(web.posts) == 1

    site.sql("UPDATE shop_alerts SET sent_at = sent_at - 3601")
    alerts.check_and_alert(site.runtime)
    site.shop("failed", "remove", "--all", "--force")
    for _ in range(2):
        alerts.check_and_alert(site.runtime)

    assert [post["message"][:12] for post in web.posts] == [
        "There are fa",
        "There are fa",
        "Recovered: f",
    ]
    assert SECRET not in str(web.posts)


@pytest.mark.parametrize("stalled", ["lane = ''", "lane = 'a'", "state = 1, lease_until = 1"])
def test_a_workers_look_for_alerts_finds_a_stalled_queue_and_counts_no_job(
    sql_site, web, monkeypatch, stalled
):
    sql_site.configure(SHOP_ALERT_URLS=f"json://{web.address}")
    monkeypatch.delattr("shop.health.stats.count_jobs")
    work.send("a")
    alerts.check_and_alert(sql_site.runtime)
    assert web.posts == []

    sql_site.sql(f"UPDATE shop_jobs SET available_at = 1, {stalled}")
    alerts.check_and_alert(sql_site.runtime)
    assert "no worker serves it" in web.posts[0]["message"]


def test_one_broken_service_does_not_make_the_others_repeat_an_alert(site, web, caplog):
    work.send("a", "refuse")
    site.drain()
    site.configure(SHOP_ALERT_URLS=f"json://{web.address}/broken json://{web.address}/sound")
    web.answers = [500]
    for _ in range(2):
        alerts.check_and_alert(site.runtime)
        site.sql("UPDATE shop_alerts SET busy_until = 0")
    assert len(web.posts) == 2 and "Service number 1" in caplog.text


def test_stats_speak_prometheus(site):
    work.send("a")
    assert (
        'shop_jobs_waiting{queue="async"} 1.0'
        in site.shop("stats", "--format", "prometheus").stdout
    )


def test_supervisord_brings_a_killed_worker_back_to_finish_its_job(site):
    shutil.copy(ROOT / "supervisord.conf", site.folder)
    work.send("a", "wait", "go-on")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    supervisord = site.python("-m", "supervisor.supervisord", "-c", "supervisord.conf", PATH=path)
    try:
        (first,) = site.wait_for(1)
        os.kill(first["process"], signal.SIGKILL)
        site.file("go-on", "")
        (second,) = site.wait_for(1, "end")
        serving = lambda: {each["queues"] for each in site.json("stats", "--workers")["workers"]}  # noqa: E731
        wait_until(lambda: serving() == {"async", "async_heavy", "mailing", "scheduler"})
    finally:
        site.file("go-on", "")
        supervisord.stop()
    assert second["process"] != first["process"]


def test_jobs_that_wait_long_for_their_keys_limit_are_seen(sql_site):
    site = sql_site
    two_each.send_many([("north", 600)] * 5)
    site.worker()
    site.wait_for(2)
    site.sql("UPDATE shop_jobs SET available_at = available_at - 86400 WHERE state = -2")

    findings = {each["check"]: each for each in site.json("doctor", code=1)["findings"]}
    assert "tests.two_each" in findings["over-limit"]["problem"] and "behind" not in findings
    assert site.stats()["oldest_seconds"] >= 86400
    with site.runtime.database.read() as connection:
        assert count_up_to(connection, 10)["async"].oldest_seconds >= 86400
