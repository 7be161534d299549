"""What a job sees and leaves behind is the same wherever it runs."""

import gc
import weakref
from contextvars import ContextVar
from datetime import timedelta

import pytest
import sqlalchemy as sa
from flask import Flask, current_app, g, request, session, url_for
from marshmallow import Schema, fields, post_load
from sqlalchemy.orm import Session, scoped_session, sessionmaker

import shop
from shop.host import flask_context
from tests.support.jobs import work

seen = []
tenant = ContextVar("tenant", default=None)
built_at_first_use = []
outages = []


@pytest.fixture(autouse=True)
def _this_file_is_the_module(monkeypatch):
    monkeypatch.setenv("SHOP_MODULES", __name__)
    seen.clear()
    built_at_first_use.clear()


@pytest.fixture(params=["no queue", "the fixture"])
def run(request):
    """Runs what was sent, as the two places in this process that run jobs would."""
    return request.getfixturevalue("jobs").drain if request.param == "the fixture" else lambda: 0


@shop.actor
def set_tenant(name: str):
    seen.append(tenant.get())
    tenant.set(name)


def test_a_context_variable_does_not_pass_to_the_next_job_or_the_sender(run):
    set_tenant.send_many([("first",), ("second",)])
    run()
    assert seen == [None, None] and tenant.get() is None


def test_with_no_queue_a_job_sees_its_senders_context_variables():
    token = tenant.set("the sender's")
    set_tenant.send("first")
    tenant.reset(token)
    assert seen == ["the sender's"]


@shop.actor
def use_a_late_session():
    if not built_at_first_use:
        built_at_first_use.append(scoped_session(sessionmaker()))
    info = built_at_first_use[0]().info
    seen.append(dict(info))
    info["left behind"] = True


def test_a_scoped_session_that_is_built_at_its_first_use_starts_empty(run):
    use_a_late_session.send_many([(), (), ()])
    run()
    assert seen == [{}, {}, {}]


class PricedInTheShopsCurrency(Schema):
    amount = fields.Integer()

    @post_load
    def add_currency(self, values, **_):
        if outages:
            raise outages.pop()
        return values | {"currency": current_app.config["CURRENCY"]}


@shop.actor(schema=PricedInTheShopsCurrency)
def charge(amount, currency=None):
    seen.append((amount, currency))


def test_arguments_load_in_the_flask_context_and_a_passing_error_there_is_retried(jobs):
    app = Flask("host")
    app.config["CURRENCY"] = "SEK"
    shop.Shop(app)
    with app.app_context():
        charge.send(5)
    outages.append(ConnectionError())

    assert jobs.drain() == 2
    assert seen == [(5, "SEK")]


@shop.actor(time_limit=timedelta(seconds=0.05), retry_delays=[])
def spin():
    while True:
        pass


def test_a_time_limit_holds_with_no_worker(run):
    with pytest.raises((shop.UserFacingError, AssertionError), match="time limit"):
        spin.send()
        run()


@shop.actor
def look_at_flask():
    seen.append((list(g), dict(session), url_for("page", _external=True), request.path))
    g.left_behind = True


@pytest.mark.parametrize("uses_internals", [True, False])
def test_the_flask_contexts_are_the_same_on_a_version_that_is_not_tested(
    monkeypatch, run, uses_internals
):
    monkeypatch.setattr(flask_context, "IS_TESTED_FLASK", uses_internals)
    app, torn_down = Flask("host"), []
    app.config.update(SECRET_KEY="tests", DEFAULT_URI="https://shop.example/fr")
    app.add_url_rule("/page", "page")
    app.teardown_appcontext(lambda _: torn_down.append(list(g)))
    shop.Shop(app)
    with app.test_request_context("/cart"):
        session["cart"] = g.visitor = "theirs"
        look_at_flask.send_many([(), ()])
        run()
        assert (list(g), request.path) == (["visitor"], "/cart")

    assert seen == [([], {}, "https://shop.example/fr/page", "/")] * 2
    assert torn_down == [["left_behind"], ["left_behind"], ["visitor"]]


@shop.actor(retry_delays=[])
def leave_a_session_open(fails: bool):
    session = Session(current_app.extensions["shop"].database.engine)
    session.execute(sa.text("UPDATE shop_settings SET value = 'locked'"))
    seen.append(weakref.ref(session))
    if fails:
        raise ValueError


@pytest.mark.parametrize("fails", [True, False])
def test_a_session_that_a_job_left_open_keeps_no_lock(make_site, jobs, fails):
    site = make_site("postgresql", SHOP_MODULES=__name__)
    shop.set_setting("colour", "blue")
    leave_a_session_open.send(fails)
    gc.disable()
    try:
        jobs.drain(may_fail=True)
    finally:
        gc.enable()

    assert site.sql("SELECT value FROM shop_settings FOR UPDATE NOWAIT") == [("blue",)]


def test_in_a_worker_nothing_passes_from_job_to_job(make_site):
    site = make_site("postgresql")
    shop.set_setting("colour", "blue")
    site.declare("""
        import contextvars, flask, gc, sqlalchemy as sa
        from sqlalchemy.orm import Session
        gc.disable()
        tenant = contextvars.ContextVar("tenant", default=None)

        @shop.actor(retry_delays=[0, 0])
        def careless():
            session = Session(flask.current_app.extensions["shop"].database.engine)
            session.execute(sa.text("SELECT * FROM shop_settings FOR UPDATE NOWAIT"))
            note("locked", tenant.get())
            tenant.set("left behind")
            raise ValueError
    """)
    site.send("host.careless")
    site.drain("--threads", "1")

    assert site.keys("locked") == [None, None, None]


@shop.actor(queue_name="reports", retry_delays=[0])
def name_myself():
    job = shop.current_job()
    seen.append((job.id, job.actor, job.queue, job.attempt))
    if len(seen) == 1:
        raise ValueError


def test_a_job_knows_its_id_and_its_attempt(jobs):
    sent = name_myself.send()
    jobs.drain()
    assert seen == [(sent.message_id, name_myself.actor_name, "reports", n) for n in (1, 2)]


def test_outside_a_job_there_is_no_current_one(inline_site):
    work.send("ended")
    with pytest.raises(shop.ShopError, match="outside a job"):
        shop.current_job()
