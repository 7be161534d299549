import dramatiq
import pytest
from dramatiq.brokers.redis import RedisBroker

import shop
from tests.support.servers import URLS


def test_a_queue_of_stock_dramatiq_is_taken_over(make_site):
    site = make_site("redis")
    site.declare("@shop.actor(aliases=['old_name'])\ndef renamed(key): note('start', key)")
    broker = RedisBroker(url=URLS["redis"])
    name = site.runtime.queues.named("async").stored_as
    old = dramatiq.actor(lambda key: None, broker=broker, actor_name="old_name", queue_name=name)
    old.send("plain")
    old.send_with_options(args=["delayed"], delay=60_000)
    old.send_with_options(args=["with a callback"], on_success=old)
    dramatiq.pipeline([old.message("first step"), old.message()], broker=broker).run()
    site.drain()

    assert site.keys() == ["plain"]
    assert ["would be dropped" in job["reason"] for job in site.failed()] == [True, True]
    assert f"{name}.DQ, which our workers never read: 1" in site.shop("doctor", code=1).stdout


def test_a_job_that_failed_under_a_former_name_is_replayed_under_the_limits_of_the_new(site):
    site.send("old_name", 7)
    site.drain()
    site.declare("""
        @shop.actor(aliases=["old_name"], in_order=["key"])
        def renamed(key: int): note("start", shop.current_job().actor)
    """)
    site.command("failed", "replay", "--all", "--force").finish()
    site.send("old_name", 7)
    site.drain()
    assert site.keys() == ["host.renamed"] * 2


def test_two_actors_cannot_claim_one_name():
    shop.actor(lambda: None, actor_name="tests.new", aliases=["tests.old"])
    for options in ({"actor_name": "tests.old"}, {"actor_name": "x", "aliases": ["tests.new"]}):
        with pytest.raises(shop.ShopError, match="claimed by both"):
            shop.actor(lambda: None, **options)
