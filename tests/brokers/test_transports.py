"""What only Redis and RabbitMQ have to show."""

import pytest

import shop
from tests.support.jobs import heavy, work
from tests.support.proxy import Proxy
from tests.support.servers import scratch_transport
from tests.support.site import wait_until

DSN = "MESSENGER_TRANSPORT_DSN"


def rows_in(site):
    return site.sql("SELECT count(*) FROM shop_jobs")[0][0]


def test_a_job_that_is_committed_in_sql_stays_there_and_runs(broker_site):
    with shop.transaction():
        work.send_many([("a",), ("b",)])
    assert rows_in(broker_site) == 2 and broker_site.stats()["waiting"] == 2
    broker_site.drain()
    assert sorted(broker_site.keys()) == ["a", "b"]


def test_a_row_that_was_left_on_its_way_to_a_broker_runs(sql_site):
    work.send("a")
    sql_site.sql("UPDATE shop_jobs SET state = 3, origin = job_id, token = 7, lease_until = 1")
    sql_site.drain()
    assert sql_site.keys() == ["a"]


@pytest.mark.parametrize("outage", ["down", "silence"])
def test_in_an_outage_a_plain_send_raises_and_a_transaction_loses_nothing(broker_site, outage):
    site, direct = broker_site, broker_site.settings[DSN]
    with Proxy(direct) as proxy:
        site.configure(**{DSN: proxy.url})
        work.send("before")
        getattr(proxy, outage)()
        with pytest.raises(shop.ShopError, match=r"127\.0\.0\.1") as refusal:
            work.send("refused")
        proxy.down()
        with shop.transaction():
            work.send("committed")
    assert "guest" not in str(refusal.value)

    site.configure(**{DSN: direct})
    site.drain()
    assert sorted(site.keys()) == ["before", "committed"]


def test_a_sender_recovers_from_a_closed_connection(broker_site):
    with Proxy(broker_site.settings[DSN]) as proxy:
        broker_site.configure(**{DSN: proxy.url})
        work.send("before")
        proxy.cut()
        work.send("after")
        assert broker_site.stats()["waiting"] == 2


FORKING = """
import os
from tests.support.jobs import work
work.send("parent")
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
work.send("after the fork")
"""


def test_a_forked_child_and_its_parent_can_both_send(any_site):
    any_site.warm_python("-c", FORKING).finish()
    assert any_site.stats()["waiting"] == 3


def test_two_environments_on_one_server_keep_apart_and_queues_can_be_mixed(broker_site):
    site = broker_site
    site.configure(MESSENGER_HEAVY_TRANSPORT_DSN="sql://default")
    work.send("on the broker")
    with scratch_transport(site.backend) as elsewhere:
        site.drain(**{DSN: elsewhere})
    assert site.keys() == []

    heavy.send("in SQL")
    assert rows_in(site) == 1
    site.drain()
    assert sorted(site.keys()) == ["in SQL", "on the broker"]


def test_jobs_left_in_sql_by_a_change_of_dsn_are_not_lost(broker_site):
    site, broker = broker_site, broker_site.settings[DSN]
    site.configure(**{DSN: "sql://default"})
    work.send("left")
    site.drain(**{DSN: broker})
    assert site.keys("end") == ["left"]


def test_a_long_job_leaves_the_broker_so_that_no_time_out_there_can_repeat_it(broker_site):
    site = broker_site
    work.send("long", "wait", "go-on")
    worker = site.worker()
    wait_until(lambda: rows_in(site) == 1)
    queues = site.runtime.queues
    wait_until(lambda: not queues.broker(queues.named("async")).counts().running)
    site.file("go-on", "")
    worker.stop()

    assert site.keys() == ["long"] and site.stats()["waiting"] == 0


def test_an_oversized_body_on_a_broker_does_not_hold_up_mariadb(make_site):
    site = make_site("redis", "mysql")
    site.inject(b"x" * 20 * 2**20)
    work.send("good")
    site.drain()
    assert site.keys() == ["good"] and "larger than 15 MB" in site.failed()[0]["reason"]
