import pytest

import shop
from shop.limits.sweep import KeySweep
from tests.support.steered import in_turn, two_each


@pytest.mark.parametrize("holder", ["none", "one that is gone"])
def test_a_key_that_a_race_left_blocked_is_freed(sql_site, holder):
    site = sql_site
    in_turn.send_many([(1, 0), (1, 1), (1, 2)])
    two_each.send_many([("a",), ("a",)])
    site.sql("DELETE FROM shop_jobs WHERE state = 0")
    if holder != "none":
        site.sql(
            "INSERT INTO shop_key_holders (order_key, job_id) "
            "SELECT max(order_key), 'gone' FROM shop_jobs"
        )
    KeySweep(site.runtime).go_on()
    assert site.sql("SELECT state FROM shop_jobs ORDER BY id") == [(0,), (-1,), (0,)]


def test_a_cancel_wakes_the_next_job_of_its_key(sql_site):
    first = in_turn.send_with_options(args=(1, 0), delay=600_000)
    in_turn.send(1, 1)
    sql_site.drain()
    assert sql_site.keys() == [] and shop.cancel_job(first.message_id)
    assert sql_site.sql("SELECT state FROM shop_jobs") == [(0,)]


def test_a_job_that_commits_late_waits_for_the_one_that_has_begun(site):
    in_turn.send(1, 1, "refuse")
    site.drain()
    in_turn.send(1, 0)
    site.sql("UPDATE shop_jobs SET id = -5")
    site.drain()
    assert site.keys() == [[1, 1]]


def test_a_large_job_keeps_its_place_and_a_key_is_stored_as_a_digest(site):
    in_turn.send_many([(987654321, 0), (987654321, 1, "x" * 5 * 2**20)])
    assert "987654321" not in str(site.sql("SELECT order_key FROM shop_jobs"))
    site.drain()
    assert site.keys() == [[987654321, 0], [987654321, 1]]


def test_a_job_that_commits_late_does_not_pass_a_holder_that_awaits_its_retry(site):
    in_turn.send(1, 1, "fail")
    site.worker("--limit", "1").finish()
    site.sql("UPDATE shop_jobs SET available_at = available_at + 600")
    in_turn.send(1, 0)
    site.sql("UPDATE shop_jobs SET id = -5 WHERE attempts = 0")
    site.drain()
    assert site.keys() == [[1, 1]]

    site.sql("UPDATE shop_jobs SET available_at = 1")
    site.drain()
    assert site.keys("end") == [[1, 1], [1, 0]]
