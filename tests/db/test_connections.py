"""A database that answers but will not work, and connections that run short."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from flask import Flask
from sqlalchemy.orm import Session

import shop
from shop.brokers.claims import Line
from shop.brokers.sql import postgresql, table
from shop.db import autocommit, connections
from shop.db.database import Database
from shop.db.deadlines import waiting_at_most
from shop.db.urls import parse_url
from tests.support.jobs import work
from tests.support.proxy import Proxy
from tests.support.servers import read_only
from tests.support.site import wait_until

URL = "DATABASE_URL"
IMPATIENT = """
    from tests.support.jobs import work
    from shop.worker import source
    source.BACKGROUND_TIMEOUT = 2
"""


@pytest.fixture(params=["postgresql", "mysql"])
def site(request, make_site):
    return make_site(request.param)


@pytest.mark.parametrize("connection", ["new", "open", "the caller's"])
def test_a_send_to_a_silent_database_raises_our_error(site, monkeypatch, connection):
    with Proxy(site.settings[URL]) as proxy:
        site.configure(**{URL: proxy.url})
        with Session(site.runtime.database.engine) as session:
            sender = work.using(session) if connection == "the caller's" else work
            if connection != "new":
                sender.send("before")
            proxy.silence()
            with (
                monkeypatch.context() as patch,
                pytest.raises(shop.ShopError, match="no answer within"),
            ):
                patch.setattr("shop.sending.sender.SEND_TIMEOUT", 1)
                patch.setattr("shop.middleware.allow_list.SEND_TIMEOUT", 1)
                sender.send("during")
        proxy.up()
        work.send("after")


def test_a_send_to_redis_outlasts_a_silent_database(make_site):
    site = make_site("redis", "mysql")
    with Proxy(site.settings[URL]) as proxy:
        direct = site.settings[URL]
        site.configure(**{URL: proxy.url})
        proxy.silence()
        work.send("a")
    site.configure(**{URL: direct})
    assert site.stats()["waiting"] == 1


def test_a_worker_whose_connections_vanish_goes_on_with_new_ones(site):
    site.declare(IMPATIENT, SHOP_ALLOWED_ACTORS="tests.work")
    with Proxy(site.settings[URL]) as proxy:
        worker = site.worker(**{URL: proxy.url})
        work.send("before")
        wait_until(lambda: site.sql("SELECT count(*) FROM shop_jobs") == [(0,)])
        proxy.vanish()
        work.send("after")
        site.wait_for(2, "end")
    assert "no answer within" in worker.log


def test_a_connection_that_vanishes_after_its_commit_keeps_nobody_waiting(site):
    def write():
        with waiting_at_most(3), database.write() as connection:
            connection.execute(sa.text("DELETE FROM shop_jobs"))

    work.send("a")
    with ThreadPoolExecutor() as threads, Proxy(site.settings[URL]) as proxy:
        database = Database(parse_url(proxy.url))
        database.require_schema()
        # PyMySQL asks the server for a rollback as the connection goes back to its pool.
        sa.event.listen(database._own, "reset", lambda *_: proxy.vanish(), insert=True)
        threads.submit(write).result(30)
    assert site.sql("SELECT count(*) FROM shop_jobs") == [(0,)]


def test_connections_that_have_been_spare_for_a_while_are_closed(site, monkeypatch):
    database = site.runtime.database
    with database.read(), database.read(), database.read():
        pass
    site.sql("SELECT 1")
    assert database._own.pool.checkedin() == 3
    monkeypatch.setattr(connections, "SPARES_KEPT_FOR", 0)
    site.sql("SELECT 1")
    assert database._own.pool.checkedin() == 1


def test_a_read_only_spell_is_named_and_work_resumes_after_it(site):
    worker = site.ready_worker()
    work.send_with_options(args=("during",), delay=2000)
    with read_only(site.settings[URL]):
        with pytest.raises(shop.ShopError, match="It is read-only"):
            work.send("refused")
        with pytest.raises(shop.ShopError, match="It is read-only"), shop.transaction():
            work.send("refused")
        wait_until(lambda: "Waiting for the database" in worker.log and "read-only" in worker.log)
    work.send("after")
    wait_until(lambda: set(site.keys("end")) == {"during", "after"})


def test_a_jobs_connection_that_stayed_read_only_is_replaced(make_site):
    site = make_site("postgresql")
    site.declare("""
        import sqlalchemy as sa

        @shop.actor
        def run(statement: str):
            with shop.transaction() as session:
                session.execute(sa.text(statement))
            note("end", statement)
    """)
    site.send("host.run", "SET default_transaction_read_only = on")
    site.send("host.run", "DELETE FROM shop_settings")
    site.worker("--threads", "1")
    site.wait_for(2, "end")


def test_a_send_that_was_given_a_connection_needs_no_other(site, monkeypatch):
    # As if the switches had gone stale in the middle of the send.
    monkeypatch.setattr("shop.host.switch_cache.FRESH_FOR", 0)
    engine = sa.create_engine(parse_url(site.settings[URL]), pool_size=1, max_overflow=0)
    # Any connection but the first fails.
    allowed = iter([None])
    sa.event.listen(engine, "connect", lambda *_: next(allowed))
    app = Flask(__name__)
    app.config.update(site.settings)
    shop.Shop(app, engine=engine)

    with app.app_context(), Session(engine) as session, session.begin():
        work.using(session).send("a")
    engine.dispose()
    assert site.sql("SELECT count(*) FROM shop_jobs") == [(1,)]


def test_our_own_statements_neither_wait_for_the_hosts_pool_nor_change_it(make_site):
    url = parse_url(make_site("postgresql").settings[URL])
    engine = sa.create_engine(url, pool_size=1, max_overflow=0, isolation_level="SERIALIZABLE")
    database = Database(engine)
    with engine.connect() as theirs, database.write() as ours:
        levels = [each.get_isolation_level() for each in (theirs, ours)]
        assert levels == ["SERIALIZABLE", "READ COMMITTED"]
        for _ in range(10):
            ours.execute(sa.text("SELECT count(*) FROM shop_jobs WHERE id = :id"), {"id": 1})
        assert ours.scalar(sa.text("SELECT count(*) FROM pg_prepared_statements")) == 0
    engine.dispose()


def test_a_plan_for_the_empty_queue_is_not_used_on_a_full_one(make_site, monkeypatch):
    site = make_site("postgresql")
    monkeypatch.setattr(autocommit, "_PLANS_LAST", 0)
    site.sql("ANALYZE shop_jobs")
    database = site.runtime.database
    terms = site.runtime.queues.named("async").terms
    for _ in range(10):
        postgresql.claim_in_one_trip(database, "async", 8, terms, Line(), 0)
    driver = database._autocommit._idle[-1].driver
    driver.execute("SET plan_cache_mode = force_generic_plan")
    postgresql.claim_in_one_trip(database, "async", 8, terms, Line(), 0)
    work.send_many((str(number),) for number in range(5000))
    postgresql.claim_in_one_trip(database, "async", 8, terms, Line(), 0)

    claim = "SELECT name, cardinality(parameter_types) FROM pg_prepared_statements WHERE statement ~ '^WITH'"
    name, count = driver.execute(claim).fetchone()
    plan = driver.execute(f"EXPLAIN EXECUTE {name}({', '.join(['NULL'] * count)})").fetchall()
    assert "shop_jobs_pkey" in str(plan)


def test_nothing_is_prepared_behind_a_pooler(make_site, monkeypatch):
    monkeypatch.setattr("psycopg.ConnectionInfo.backend_pid", 1)
    site = make_site("postgresql")
    for number in range(10):
        work.send(str(number))
    driver = site.runtime.database._autocommit._idle[-1].driver
    assert driver.execute("SELECT name FROM pg_prepared_statements").fetchall() == []


def test_a_connection_that_the_server_has_just_closed_costs_no_send(site, monkeypatch):
    monkeypatch.setattr(connections, "_TRUSTED_FOR", 3600)
    with Proxy(direct := site.settings[URL]) as proxy:
        site.configure(**{URL: proxy.url})
        work.send("before")
        driver = site.runtime.database._autocommit._idle[-1].driver
        monkeypatch.setattr(site.runtime.switch_cache, "refreshed_elsewhere", True)
        proxy.cut()
        wait_until(lambda: connections._has_unasked_input(driver))
        work.send("after")
    # The cut has also ended a pooled connection, which is not looked at if it was just used.
    site.configure(**{URL: direct})
    assert site.stats()["waiting"] == 2


def test_jobs_that_use_up_the_servers_connections_cost_no_lease(make_site):
    site, role = make_site("postgresql"), f"shop_test_{secrets.token_hex(6)}"
    site.declare("""
        from flask import current_app

        @shop.actor(retry_delays=[])
        def hold():
            with current_app.extensions["shop"].database.read():
                note("start", "")
                wait_for_file("go-on")
    """)
    site.sql(f"CREATE ROLE {role} LOGIN IN ROLE pg_read_all_data, pg_write_all_data")
    try:
        url = sa.make_url(site.settings[URL]).set(username=role)
        worker = site.worker(**{URL: url.render_as_string()})
        site.send("host.hold")
        site.wait_for(1)
        site.sql(f"ALTER ROLE {role} CONNECTION LIMIT 0")
        for _ in range(7):
            site.send("host.hold")
        refused = "SELECT job_id FROM shop_job_records"
        wait_until(lambda: len(site.sql(refused)) + len(site.ledger()) >= 8)
        moment = site.runtime.database.clock() + 4
        wait_until(lambda: site.sql("SELECT min(lease_until) FROM shop_jobs")[0][0] > moment)
        worker.kill()
    finally:
        site.sql(f"DROP ROLE {role}")


def test_a_clock_that_steps_forward_doubles_no_job(make_site):
    site = make_site("postgresql")
    site.configure(MESSENGER_TRANSPORT_DSN="sql://default")
    work.send("long", "wait", "never")
    site.worker()
    site.wait_for(1)
    site.sql("UPDATE shop_jobs SET lease_until = lease_until - 120")
    held = "SELECT deaths FROM shop_jobs WHERE state = 1 AND lease_until > :moment"
    assert wait_until(lambda: site.sql(held, moment=site.runtime.database.clock())) == [(0,)]


@pytest.mark.parametrize("option", ["ssl-mode=REQUIRED", "sslaccept=strict", "ssl=true"])
def test_a_providers_tls_option_is_refused_with_what_to_write(option):
    with pytest.raises(shop.ShopError, match=r"write \?ssl_ca="):
        parse_url(f"mysql://shop@localhost/shop?{option}")


def test_a_claim_that_was_given_up_behind_a_lock_takes_no_job_later(make_site):
    site = make_site("postgresql")
    work.send("a")
    database, terms = site.runtime.database, site.runtime.queues.named("async").terms
    # Once it is prepared, the whole statement reaches the server before the wait.
    postgresql.claim_in_one_trip(database, "another", 8, terms, Line(), 0)
    with database.write() as migration:
        migration.exec_driver_sql("LOCK shop_jobs IN SHARE MODE")
        with waiting_at_most(1.5), pytest.raises(shop.ShopError):
            postgresql.claim_in_one_trip(database, "async", 8, terms, Line(), 0)
    still_running = "datname = current_database() AND query LIKE 'WITH%' AND state = 'active'"
    wait_until(lambda: not site.sql(f"SELECT pid FROM pg_stat_activity WHERE {still_running}"))
    assert site.sql("SELECT state FROM shop_jobs") == [(table.READY,)]
