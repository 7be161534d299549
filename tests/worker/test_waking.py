"""Wake-ups. The workers here poll once an hour, so only a signal can start a job."""

import queue
import socket
import sys
from contextlib import nullcontext

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

import shop
from shop.brokers import listening, waking
from shop.brokers.listening import Listener
from shop.brokers.waking import Waker
from tests.support.jobs import work
from tests.support.site import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="abstract sockets need Linux")

NO_POLLS = """
from shop.worker import buffer, source, sql_source

source.POLL = sql_source.POLL = buffer._QUIET_SECONDS = 3600
sql_source.SqlSource._poll_within = lambda *_: None
"""


def is_heard(site, topic):
    return Waker(site.runtime.database)._wake_here(topic)


def test_a_signal_starts_a_job_with_no_poll(any_site):
    any_site.declare(NO_POLLS, SHOP_MODULES="host,tests.support.jobs")
    any_site.ready_worker("async")
    wait_until(lambda: is_heard(any_site, any_site.runtime.queues.named("async").row_name))

    work.send("plain")
    any_site.wait_for(1)
    any_site.runtime.queues.waker._next_signal_at.clear()
    with shop.transaction():
        work.send("in a transaction")
    any_site.wait_for(2)


def test_with_every_signal_lost_a_poll_finds_the_job(any_site, monkeypatch):
    monkeypatch.setattr(Waker, "wake", lambda *_, **__: None)
    any_site.ready_worker()
    work.send("a")
    any_site.wait_for(1)


@pytest.fixture
def signals(monkeypatch):
    sent = []
    monkeypatch.setattr(Waker, "_wake_here", lambda _, topic: sent.append(topic) or True)
    return sent


def test_only_a_committed_job_that_is_due_is_signalled(site, signals):
    work.send_with_options(args=("later",), delay=60_000)
    with shop.transaction() as session:
        work.send("rolled back")
        session.rollback()
    with shop.transaction():
        work.send("committed")
        assert signals == []
    assert len(signals) == 1


def test_a_process_signals_once_for_a_burst(site, signals, monkeypatch):
    monkeypatch.setattr(waking, "SIGNAL_INTERVAL", 3600)
    for number in range(20):
        work.send(str(number))
    assert len(signals) == 1


def test_a_worker_that_reads_no_signal_does_not_hold_up_a_send(site):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as frozen:
        frozen.bind(waking.socket_names(site.runtime.database.engine.url, "async")[0])
        wait_until(lambda: not any(is_heard(site, "async") for _ in range(2)))
        work.send("a")
    assert site.stats()["waiting"] == 1


def test_a_host_may_send_from_its_own_listener_of_the_commit(site, signals):
    with Session(site.runtime.database.engine) as session:
        sa.event.listen(session, "before_commit", lambda _: work.using(session).send("a"))
        session.commit()
    assert site.stats()["waiting"] == len(signals) == 1


def test_a_host_can_still_refuse_the_commit_of_its_connection(site):
    with site.runtime.database.engine.connect() as connection:
        work.using(connection).send("a")
        sa.event.listen(connection, "commit", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            connection.commit()
        connection.invalidate()
    assert site.stats()["waiting"] == 0


def test_a_notification_that_is_refused_is_not_tried_at_each_send(make_site, monkeypatch):
    make_site("postgresql")
    tries = []
    monkeypatch.setattr(waking, "SIGNAL_INTERVAL", 0)
    monkeypatch.setattr(waking, "_notification", lambda _: tries.append(1) or sa.text("NONSENSE"))
    for key in "abc":
        work.send(key)
    assert tries == [1]


LISTENING = "FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'"


def test_another_machine_hears_through_postgresql_even_after_a_cut(make_site, monkeypatch):
    site, heard = make_site("postgresql"), queue.SimpleQueue()
    monkeypatch.setattr(listening, "socket_names", lambda *_: ())
    monkeypatch.setattr(waking, "SIGNAL_INTERVAL", 0)
    with Listener(site.runtime.database.engine, {"async": lambda: heard.put("async")}):
        first = wait_until(lambda: site.sql(f"SELECT pid {LISTENING} AND state = 'idle'"))
        site.sql(f"SELECT pg_terminate_backend(pid) {LISTENING}")
        wait_until(
            lambda: site.sql(f"SELECT pid {LISTENING} AND state = 'idle'") not in ([], first)
        )
        for around in (shop.transaction, nullcontext):
            with around():
                work.send("a")
            assert heard.get(timeout=30) == "async"


def test_nothing_listens_behind_a_pooler(make_site, monkeypatch, caplog):
    site = make_site("postgresql")
    monkeypatch.setattr("psycopg.ConnectionInfo.backend_pid", 1)
    with caplog.at_level("INFO"), Listener(site.runtime.database.engine, {}):
        wait_until(lambda: "behind a pooler" in caplog.text)
        assert site.sql(f"SELECT pid {LISTENING}") == []
