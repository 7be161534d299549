from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

import shop
from shop.catalog import Combination, Currency, Price, Product, Sale
from shop.schedule.triggers import trigger_for
from tests.support.jobs import SECRET, work
from tests.support.proxy import Proxy
from tests.support.site import wait_until


@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        ("0 9 * * 0", "2026-06-01", ["06-07 09:00", "06-14 09:00"]),
        ("0 9 * * 7", "2026-06-01", ["06-07 09:00", "06-14 09:00"]),
        ("0 9 * * mon-tue", "2026-06-02", ["06-02 09:00", "06-08 09:00"]),
        ("0 9 3 * fri", "2026-06-01", ["06-03 09:00", "06-05 09:00"]),
        ("@daily", "2026-06-01", ["06-02 00:00", "06-03 00:00"]),
        ("30 2 * * *", "2026-03-29", ["03-29 03:00", "03-30 02:30"]),
        ("30 2 * * *", "2026-10-25", ["10-25 02:30", "10-26 02:30"]),
    ],
)
def test_an_expression_means_what_it_means_in_crontab(expression, start, expected):
    paris = ZoneInfo("Europe/Paris")
    trigger = trigger_for(expression, paris)
    first = trigger.get_next_fire_time(None, datetime.fromisoformat(start).replace(tzinfo=paris))
    second = trigger.get_next_fire_time(None, first.astimezone(UTC) + timedelta(seconds=1))
    assert [f"{each:%m-%d %H:%M}" for each in (first, second)] == expected


def test_a_wrong_expression_stops_start_up_and_names_its_variable(site):
    assert "SHOP_SCHEDULE_SALE_CHECK" in site.worker(
        "scheduler", SHOP_SCHEDULE_SALE_CHECK="61 * * * *"
    ).finish(1)


def test_schedulers_run_each_occurrence_once_and_a_slow_task_neither_overlaps_nor_delays(sql_site):
    site = sql_site
    site.file("count-seconds", "")
    site.file("be-slow", "")
    for _ in range(3):
        site.ready_worker("scheduler", MESSENGER_TRANSPORT_DSN="")
    so_far = len(site.ledger("end"))
    site.wait_for(so_far + 3, "end")

    assert site.keys().count("slow") == 1
    runs = site.ledger("end")
    assert len(runs) <= runs[-1]["at"] - runs[0]["at"] + 2


def test_a_killed_schedulers_lock_expires(site):
    site.file("be-slow", "")
    doomed = site.worker("scheduler")
    site.wait_for(1)
    doomed.kill()
    survivor = site.worker("scheduler")
    site.wait_for(2)
    assert "interrupted" in survivor.log


def task(site, name):
    return next(each for each in site.json("schedule", "list") if each["name"] == name)


def test_a_new_task_skips_the_past_and_downtime_is_caught_up_once(site):
    site.configure(SHOP_SCHEDULE_TICK="0 0 1 1 *")
    site.shop("schedule", "run")
    assert site.keys() == []

    site.sql("UPDATE shop_tasks SET next_run_at = 0 WHERE name = 'tick'")
    site.shop("schedule", "run")
    site.shop("schedule", "run")
    assert site.keys() == ["tick"] and task(site, "tick")["result"] == "done"


def test_a_failure_is_kept_until_a_run_succeeds_and_is_no_failed_job(site):
    site.file("break-task", "")
    log = site.python("-m", "shop", "schedule", "run", "tick").finish(1)
    assert "ValueError" in log and SECRET not in log + str(task(site, "tick"))
    assert task(site, "tick")["result"] == "failed" and site.failed() == []

    site.file("mended", "")
    site.shop("schedule", "run", "tick")
    assert task(site, "tick")["reason"] is None


def test_sales_turn_promo_prices_on_and_off_by_their_dates(sql_site):
    price = Price(currency="EUR", price=10, promo_price=8)
    product = Product(ref="A", title="A", combinations=[Combination(ref="A", prices=[price])])
    with shop.transaction() as session:
        session.add_all(
            [
                Sale(title=title, starts_at=datetime(2020, 1, 1), products=[product])
                for title in "ab"
            ]
        )

    def promo_after_ending(title):
        sql_site.sql(
            "UPDATE shop_sales SET ends_at = '2021-01-01 00:00:00' WHERE title = :title",
            title=title,
        )
        sql_site.shop("schedule", "run", "sale-check")
        return bool(sql_site.sql("SELECT promo FROM shop_prices")[0][0])

    assert [promo_after_ending(title) for title in ("none", "a", "b")] == [True, True, False]


def test_currency_rates_are_off_by_default_and_read_the_daily_xml(site, web):
    assert task(site, "currency-rates")["next_run"] is None
    site.shop("setting", "set", "currency_rates_url", f"http://{web.address}/")
    site.shop("schedule", "run", "currency-rates", code=1)
    assert "no rate was changed" in task(site, "currency-rates")["reason"]

    web.page = (
        b'<Envelope xmlns="urn:rates"><Cube><Cube currency="USD" rate="1.25"/></Cube></Envelope>'
    )
    site.shop("schedule", "run", "currency-rates")
    with shop.transaction() as session:
        assert [session.get(Currency, code).rate for code in ("EUR", "USD")] == [1, Decimal("1.25")]


def test_at_a_limit_the_other_tasks_go_on_until_the_slow_one_ends(site):
    site.file("be-slow", "")
    site.file("count-seconds", "")
    worker = site.worker("scheduler", "--time-limit", "6")
    site.wait_for(8, "end")
    site.file("go-on", "")
    assert "time limit" in worker.finish()


def test_a_scheduler_heeds_its_memory_limit(site):
    assert "memory limit" in site.worker("scheduler", "--memory-limit", "1M").finish()


def test_a_task_that_ends_during_a_short_outage_is_recorded_as_done(make_site):
    site = make_site("postgresql", MESSENGER_TRANSPORT_DSN="sql://default")
    site.file("be-slow", "")
    with Proxy(site.settings["DATABASE_URL"]) as proxy:
        run = site.python("-m", "shop", "schedule", "run", "slow", DATABASE_URL=proxy.url)
        site.wait_for(1)
        proxy.down()
        site.file("go-on", "")
        wait_until(lambda: proxy.refused >= 2)
        proxy.up()
        run.finish()
    assert task(site, "slow")["result"] == "done"


@pytest.mark.parametrize("other", ["", "0 0 1 1 *"])
def test_a_second_schedulers_settings_stop_no_task_on_the_first(site, other):
    site.file("count-seconds", "")
    site.worker("scheduler")
    site.wait_for(1, "end")
    log = site.command("schedule", "run", SHOP_SCHEDULE_EVERY_SECOND=other).finish()
    assert 'had the schedule "every 1 s UTC"' in log
    site.wait_for(len(site.keys("end")) + 2, "end")


@pytest.mark.parametrize(
    ("setting", "left"), [({}, 0), ({"SHOP_SCHEDULE_FAILED_JOBS_PURGE": ""}, 1)]
)
def test_a_worker_purges_with_no_scheduler_unless_that_is_turned_off(site, setting, left):
    work.send("a", "refuse")
    site.drain(**setting)
    site.sql("UPDATE shop_failed_jobs SET failed_at = 1")
    site.sql("UPDATE shop_tasks SET next_run_at = 1")
    site.sql("INSERT INTO shop_mail_receipts VALUES ('old', 'mail', 1)")
    site.drain(**setting)
    assert len(site.failed()) == left and site.sql("SELECT * FROM shop_mail_receipts") == []


NIGHTLY = """
    @shop.recurring("0 5 * * *", name="pull", timezone="asia/tokyo")
    @shop.actor(retry_delays=[])
    def pull():
        note("start", "pull")
        raise ValueError
"""


def test_an_actor_is_sent_one_job_for_each_occurrence_in_its_own_zone(sql_site):
    site = sql_site
    site.declare(NIGHTLY)
    for _ in range(2):
        site.ready_worker("scheduler")
    next_run = "SELECT next_run_at FROM shop_tasks WHERE name = 'pull'"
    ((due_at,),) = wait_until(lambda: site.sql(next_run))
    assert datetime.fromtimestamp(due_at, UTC).hour == 20

    site.sql("UPDATE shop_tasks SET next_run_at = 1 WHERE name = 'pull'")
    wait_until(lambda: site.sql(next_run) != [(1,)])
    site.drain("async")
    assert site.keys() == ["pull"] and site.failed()[0]["actor"] == "host.pull"
    assert "Asia/Tokyo" in site.command("schedule", "list").finish()


def test_an_occurrence_whose_job_cannot_be_stored_is_not_used_up(site):
    site.declare(NIGHTLY)
    site.command("schedule", "run", "pull").finish()
    site.sql("UPDATE shop_tasks SET next_run_at = 1 WHERE name = 'pull'")
    site.sql("CREATE TRIGGER no BEFORE INSERT ON shop_jobs BEGIN SELECT RAISE(FAIL, 'no'); END")
    site.command("schedule", "run", "pull").finish(1)
    assert site.sql("SELECT next_run_at FROM shop_tasks WHERE name = 'pull'") == [(1,)]
    assert site.sql("SELECT actor FROM shop_jobs") == [("host.pull",)]


def test_the_two_decorators_go_in_either_order(site):
    first, second, *rest = NIGHTLY.strip("\n").splitlines()
    site.declare("\n".join([second, first, *rest]))
    site.command("schedule", "run", "pull").finish()
    assert site.sql("SELECT actor FROM shop_jobs") == [("host.pull",)]


def test_with_no_queue_an_actors_own_time_limit_holds_for_its_task(inline_site):
    inline_site.declare("""
        from datetime import timedelta
        from shop.host import time_limits
        time_limits.DEFAULT_LIMIT = 0.05

        @shop.recurring("@daily", name="long")
        @shop.actor(time_limit=timedelta(hours=3))
        def long(): time.sleep(0.3)
    """)
    assert "long: done" in inline_site.command("schedule", "run", "long").finish()


def test_a_second_schedule_needs_a_name_of_its_own(site):
    site.declare(NIGHTLY + '    shop.recurring("0 20 * * *", name="pull")(pull)')
    assert "two schedules" in site.command("schedule", "list").finish(1)


def test_an_actor_that_needs_an_argument_or_an_unknown_zone_is_refused():
    with pytest.raises(shop.ShopError, match="defaults"):
        shop.recurring("@daily")(work)
    with pytest.raises(shop.ShopError, match="timezone"):
        shop.recurring("@daily", timezone="Paris time")(lambda: None)
