import json
import uuid

import pytest

import shop
from shop.brokers.claims import Outgoing
from shop.records import checkpoints
from tests.support.ledger import SECRET
from tests.support.steered import count_up

NAMES = {"job_id": "a", "queue": "async", "actor": "a"}


def test_once_a_new_holder_has_stamped_the_record_the_old_one_cannot_save(sql_site):
    with sql_site.runtime.database.write() as connection:
        assert checkpoints.save_cursor(connection, NAMES, 1, "1", exists=False)
        assert checkpoints.stamp(connection, NAMES, 2).cursor_value == "1"
        for exists in (True, False):
            assert not checkpoints.save_cursor(connection, NAMES, 1, "2", exists)


def test_a_job_that_a_broker_delivers_twice_does_its_work_once(broker_site):
    site, queues = broker_site, broker_site.runtime.queues
    counter = site.make_counter()
    message = count_up.message(3)
    for _ in range(2):
        queues.send(queues.named("async"), [Outgoing(message.message_id, message.encode())])
        site.drain()
    assert counter() == 3 and site.failed() == []


WITH_FLASK_SQLALCHEMY = """
    import asyncio, flask, sqlalchemy as sa
    from flask_sqlalchemy import SQLAlchemy
    from shop.db.urls import parse_url

    app = flask.Flask("host")
    app.config["SQLALCHEMY_DATABASE_URI"] = parse_url(os.environ["DATABASE_URL"])
    db = SQLAlchemy(app)
    shop.Shop(app, engine=db)

    def step(job):
        db.session.execute(sa.text("UPDATE counter SET total = total + 1"))
        job.checkpoint((job.cursor or 0) + 1, using=db.session)
        if job.attempt == 1 and job.cursor == 2:
            db.session.rollback()
            raise ValueError
        db.session.commit()

    @shop.actor(retry_delays=[0])
    async def count():
        job = shop.current_job()
        note("start", job.cursor)
        while job.cursor != 4:
            await asyncio.to_thread(step, job)

    @shop.actor
    async def on_the_loop():
        shop.current_job().checkpoint(1)
"""


def test_an_async_job_checkpoints_in_the_hosts_session_and_never_on_the_loop(sql_site):
    site, counter = sql_site, sql_site.make_counter()
    site.declare(WITH_FLASK_SQLALCHEMY, SHOP_APP="host")
    site.send("host.count")
    site.send("host.on_the_loop")
    site.drain()
    assert site.keys() == [None, 2] and counter() == 4
    assert "asyncio.to_thread" in site.failed()[0]["reason"]


def test_a_job_that_ignores_its_cursor_gains_no_attempts_by_it(site):
    site.declare("""
        @shop.actor(retry_delays=[0, 0])
        def start_over():
            note("start", "")
            for step in (1, 2):
                shop.current_job().checkpoint(step)
            raise ValueError
    """)
    site.send("host.start_over")
    site.drain()
    assert len(site.keys()) == 3 and len(site.failed()) == 1


def test_a_job_that_swallows_its_hand_back_is_not_done(site):
    site.declare("""
        @shop.actor
        def careless():
            shop.stop_workers()
            while True:
                try:
                    shop.current_job().checkpoint(1)
                except BaseException:
                    return
    """)
    site.send("host.careless")
    site.worker().finish()
    assert site.stats()["waiting"] == 1


@shop.actor(retry_delays=[1])
def scroll(snoozes: bool):
    shop.current_job().checkpoint(uuid.uuid4())
    raise shop.Snooze(6 * 3600) if snoozes else ValueError


@pytest.mark.parametrize(("snoozes", "runs"), [(False, 22), (True, 33)])
def test_a_cursor_that_merely_differs_does_not_keep_a_job_going(jobs, monkeypatch, snoozes, runs):
    """Twenty fresh starts and its own two attempts. Or a week and a day, at four runs a day."""
    monkeypatch.setenv("SHOP_MODULES", __name__)
    scroll.send(snoozes)

    assert jobs.drain(may_fail=True) == runs and len(jobs.failed) == 1


def test_a_running_job_does_not_write_back_what_was_forgotten(sql_site):
    site = sql_site
    site.declare("""
        from datetime import timedelta

        @shop.actor(keep=timedelta(days=1))
        def sync():
            note("start", "")
            if shop.current_job().attempt == 1:
                raise ValueError(SECRET)
            wait_for_file("go-on")
    """)
    site.send("host.sync")
    worker = site.worker()
    site.wait_for(2)
    assert shop.forget(SECRET)["records"] == 1
    site.file("go-on", "")
    worker.stop()

    ((history,),) = site.sql("SELECT history FROM shop_job_records")
    assert SECRET not in history and [each[2] for each in json.loads(history)] == ["failed", "done"]
