"""A broker that answers, and will not work."""

import pika
import pytest
import redis
import trustme

import shop
from tests.health.test_doctor import MAILER, checks
from tests.support import servers
from tests.support.jobs import SECRET, work
from tests.support.proxy import Proxy
from tests.support.servers import URLS
from tests.support.site import wait_until

DSN = "MESSENGER_TRANSPORT_DSN"


def test_a_full_redis_is_critical_and_workers_empty_it(site, own_redis):
    url = own_redis()
    site.configure(**{DSN: url}, MAILER_DSN=MAILER)
    work.send_many((str(number), "", "x" * 20_000) for number in range(200))
    client = redis.Redis.from_url(url)
    used = client.info("memory")["used_memory"]
    client.config_set("maxmemory", int(used * 1.15))
    assert checks(site, code=1) == ["broker-filling"]

    client.config_set("maxmemory", int(used * 0.8))
    assert checks(site, code=2) == ["broker"]
    with pytest.raises(shop.ShopError, match="It is full") as refusal:
        work.send_many([(SECRET,), (SECRET,)])
    assert SECRET not in str(refusal.value)
    site.drain()
    assert len(site.keys("end")) == 200 and checks(site, code=0) == []


def test_after_a_failover_a_worker_leaves_the_redis_that_became_a_replica(site, own_redis):
    old, new = own_redis(), own_redis()
    with Proxy(old) as proxy:
        worker = site.worker(**{DSN: proxy.url})
        site.configure(**{DSN: old})
        work.send("before")
        site.wait_for(1, "end")
        redis.Redis.from_url(old).replicaof("127.0.0.1", new.rpartition(":")[2])
        wait_until(lambda: "Point the DSN at the primary" in worker.log)
        proxy.point_at(new)
        site.configure(**{DSN: new})
        work.send("after")
        site.wait_for(2, "end")


def test_a_worker_whose_connection_to_the_broker_vanishes_opens_another(broker_site):
    with Proxy(broker_site.settings[DSN]) as proxy:
        broker_site.worker("async", **{DSN: proxy.url})
        work.send("before")
        broker_site.wait_for(1, "end")
        proxy.vanish()
        work.send("after")
        wait_until(lambda: "after" in broker_site.keys("end"))


@pytest.mark.parametrize("arguments", [{"x-queue-type": "quorum"}, {"x-message-ttl": 1}])
def test_a_quorum_queue_is_used_and_one_that_could_lose_jobs_is_refused(make_site, arguments):
    site = make_site("rabbitmq")
    with pika.BlockingConnection(pika.URLParameters(URLS["rabbitmq"])) as connection:
        name = site.runtime.queues.named("async").stored_as
        connection.channel().queue_declare(name, durable=True, arguments=arguments)
    if "x-message-ttl" in arguments:
        with pytest.raises(shop.ShopError, match="inequivalent arg 'x-message-ttl'"):
            work.send("a")
    else:
        work.send("a")
        site.worker()
        site.wait_for(1, "end")


PATCHED_AFTER_LOADING = """
import os
from tests.support.jobs import work
work.send("while the app loads")
if child := os.fork():
    raise SystemExit(os.waitpid(child, 0)[1])
from gevent import monkey
monkey.patch_all()
work.send("in a request")
"""


def test_a_gevent_server_can_send_after_the_app_sent_while_it_loaded(make_site):
    site = make_site("rabbitmq")
    site.python("-c", PATCHED_AFTER_LOADING).finish()
    assert site.stats()["waiting"] == 2


@pytest.mark.parametrize(
    ("options", "query", "cause"),
    [
        ((), "", "appendonly"),
        (("--appendonly", "yes", "--maxmemory-policy", "allkeys-lru"), "", "noeviction"),
        (("--appendonly", "yes", "--rename-command", "INFO", ""), "", "does not say"),
        (("--appendonly", "yes"), "", None),
        ((), "?volatile=true", None),
    ],
)
def test_in_prod_jobs_go_to_redis_only_if_it_keeps_them(site, own_redis, options, query, cause):
    site.configure(APP_ENV="prod", MESSENGER_TRANSPORT_DSN=f"{own_redis(*options)}/messages{query}")
    work.send("a")
    assert site.sql("SELECT count(*) FROM shop_jobs") == [(int(bool(cause)),)]
    for told in (site.shop("doctor", code=None).output, site.drain()):
        assert cause in told and "volatile=true" in told if cause else "wait in SQL" not in told
    assert site.keys() == ["a"]


def test_the_tests_of_a_broker_use_that_broker(broker_site):
    work.send("a")
    assert broker_site.sql("SELECT count(*) FROM shop_jobs") == [(0,)]
    assert broker_site.stats()["waiting"] == 1


def test_rabbitmq_delivers_nothing_while_the_database_takes_no_write(make_site):
    site = make_site("rabbitmq", "postgresql")
    work.send("a", "wait", "never")
    with servers.read_only(site.settings["DATABASE_URL"]):
        worker = site.worker()
        wait_until(lambda: "Waiting for amqp" in worker.log)
        worker.kill()
    queues = site.runtime.queues
    (claim,) = queues.broker(queues.named("async")).subscribe().take(1)
    assert claim.crashes == 0 and site.keys() == []


def test_more_threads_than_redis_pys_default_pool_can_send(make_site):
    queues = make_site("redis").runtime.queues
    assert queues.broker(queues.named("async")).client.connection_pool.max_connections > 10_000


def test_a_self_signed_redis_needs_verify_peer_false(site, own_redis):
    trustme.CA().issue_cert("elsewhere.example").private_key_and_cert_chain_pem.write_to_path("pem")
    tls = ("--tls-cert-file", "pem", "--tls-key-file", "pem", "--tls-auth-clients", "no")
    own_redis("--tls-port", str(port := servers.free_port()), *tls)
    site.configure(MESSENGER_TRANSPORT_DSN=f"rediss://127.0.0.1:{port}")
    with pytest.raises(shop.ShopError, match="certificate"):
        work.send("a")
    site.configure(MESSENGER_TRANSPORT_DSN=f"rediss://127.0.0.1:{port}?verify_peer=false")
    work.send("a")
    assert site.stats()["waiting"] == 1
