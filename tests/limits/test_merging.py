"""Which job may stand for an equal one."""

import pytest

import shop
from shop.brokers.claims import Line
from shop.limits.lanes import LaneLimits
from shop.limits.merging import MOST_MERGED
from tests.support.jobs import unique
from tests.support.site import wait_until
from tests.support.steered import push_prices, webhook


def test_a_job_with_a_cursor_stands_for_no_later_one(sql_site):
    push_prices.send("snooze")
    sql_site.drain()
    push_prices.send()
    sql_site.sql("UPDATE shop_jobs SET available_at = id")
    sql_site.drain("--threads", "1")

    assert sql_site.keys("pushed") == [0, 1, 0, 1]


def test_a_job_that_was_asked_to_stop_does_not_take_its_replacement_with_it(sql_site):
    site, first = sql_site, unique.send("a", "spin").message_id
    worker = site.worker("--threads", "1", "--stop-timeout", "0.1")
    site.wait_for(1)
    assert not shop.cancel_job(first)
    unique.send("a")
    worker.stop()
    site.drain()

    assert site.keys("end") == ["a"]


def test_a_job_that_always_snoozes_fails_though_it_is_sent_again(sql_site):
    for _ in range(3):
        assert sql_site.failed() == []
        push_prices.send("always snooze")
        sql_site.drain()
        sql_site.sql("UPDATE shop_job_records SET trying_since = trying_since - 45000")

    assert ["still snoozing" in job["reason"] for job in sql_site.failed()] == [True]


def test_one_claim_merges_only_so_many_and_the_job_still_runs_once(sql_site):
    site, count = sql_site, 2 * MOST_MERGED + 100
    unique.send_many([("a",)] * count)

    assert (
        LaneLimits(site.runtime).claim(site.runtime.queues.named("async"), Line(unique.lane), 8, 0)
        == []
    )
    assert site.stats()["waiting"] == count - MOST_MERGED
    site.drain()
    assert site.keys() == ["a"] and site.stats()["waiting"] == 0


@pytest.mark.parametrize(("how", "runs"), [("wait and stop", 2), ("wait", 1)])
def test_the_equal_of_a_job_that_is_asked_to_stop_runs_unless_that_did_the_work(site, how, runs):
    first = webhook.send("paid", how).message_id
    site.worker()
    site.wait_for(1)
    assert not shop.cancel_job(first)
    second = webhook.send("paid").message_id
    wait_until(lambda: shop.find_job(second).state == "delayed")
    site.file("go-on", "")
    wait_until(lambda: not site.sql("SELECT id FROM shop_jobs"))

    assert site.keys() == ["paid"] * runs
