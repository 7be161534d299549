"""Living inside somebody else's Flask app."""

import weakref

import httpx
import pytest
import sqlalchemy as sa
from flask import Flask, g, request, session, url_for
from sqlalchemy.orm import scoped_session, sessionmaker

import shop
from shop.db.urls import parse_url
from tests.support.jobs import work
from tests.support.servers import free_port
from tests.support.site import wait_until

seen = []
Scoped = scoped_session(sessionmaker())


@shop.actor
def inspect_context():
    seen.append((dict(session), list(g), url_for("page", _external=True), Scoped()))


def test_the_example_host_works_under_gunicorn_with_preload_and_both_kinds_of_worker(sql_site):
    site, port = sql_site, free_port()
    url = parse_url(site.settings["DATABASE_URL"]).render_as_string(hide_password=False)
    host = {
        "HOST_DATABASE_URL": url,
        "DATABASE_URL": "sqlite:///unused.db",
        "DEFAULT_URI": "https://shop.example/fr",
    }
    site.warm_python("-m", "flask", "--app", "host_shop", "create-tables", **host).finish()
    web = site.python(
        "-m",
        "gunicorn",
        "--preload",
        "-w2",
        f"-b127.0.0.1:{port}",
        "host_shop:create_app()",
        **host,
    )
    try:
        wait_until(lambda: "Listening" in web.log)
        orders = f"http://127.0.0.1:{port}/orders"
        for _ in range(2):
            httpx.post(orders, data={"email": "a@example.com"}, timeout=60).raise_for_status()
        site.python(
            "-m", "flask", "--app", "host_shop", "shop", "consume", "--limit", "1", **host
        ).finish()
        site.drain(SHOP_APP="host_shop", **host)

        for number in (1, 2):
            assert (
                httpx.get(f"{orders}/{number}").json()["invoice"]
                == f"Invoice for https://shop.example/fr/orders/{number}"
            )
    finally:
        web.stop()
    assert not (site.folder / "unused.db").exists()


def test_without_a_queue_a_job_leaves_the_callers_request_and_session_alone():
    app = Flask(__name__)
    app.secret_key = "tests"
    hooks = []
    app.before_request(lambda: hooks.append(request.path))
    shop.Shop(app, modules=[])

    @app.get("/page")
    def page():
        session["cart"] = g.visitor = "theirs"
        own = Scoped()
        inspect_context.send()
        assert Scoped() is own is not seen[-1][3]
        return f"{session['cart']} {g.visitor} {request.path}"

    assert app.test_client().get("/page").text == "theirs theirs /page"
    assert seen[-1][:3] == ({}, [], "http://localhost:8000/page")
    assert hooks == ["/page"]


def test_with_two_apps_send_uses_the_current_one(site):
    second = Flask("second")
    shop.Shop(second)
    with pytest.raises(shop.ShopError, match="several Shops"):
        work.send("nowhere")
    with second.app_context():
        work.send("at once")
    with site.app.app_context():
        work.send("queued")
        assert site.keys() == ["at once"] and site.stats()["waiting"] == 1


def test_the_hosts_engine_keeps_its_isolation_level(make_site):
    site = make_site("mysql")
    site.close_shop()
    engine = sa.create_engine(parse_url(site.settings["DATABASE_URL"]))
    app = Flask("host")
    app.config.update(site.settings)
    shop.Shop(app, engine=engine)
    work.send("a")

    with engine.connect() as connection:
        assert connection.get_isolation_level() == "REPEATABLE READ"
    engine.dispose()


UNTOUCHED = """
import logging, threading, dramatiq, dramatiq.broker, flask
encoder = dramatiq.get_encoder()
import shop
shop.Shop(flask.Flask("host"))
assert dramatiq.broker.global_broker is None and dramatiq.get_encoder() is encoder
assert not logging.getLogger().handlers and threading.active_count() == 1
"""


def test_importing_and_mounting_touch_nothing_of_the_hosts(site):
    site.python("-c", UNTOUCHED, DATABASE_URL="sqlite:///fresh/shop.db").finish()
    assert not (site.folder / "fresh").exists()


def test_under_the_flask_command_env_local_still_wins_over_env(site):
    site.file(".env", "MAILER_DSN=smtp://from-env\n")
    site.file(".env.local", "MAILER_DSN=smtp://from-local\n")
    site.file("app.py", "import flask, shop\napp = flask.Flask(__name__)\nshop.Shop(app)\n")
    assert (
        "smtp://from-local"
        in site.python("-m", "flask", "shop", "consume", "--until-empty").finish()
    )


HOST_MODULE = """
import importlib, logging.config, shop
from sqlalchemy.orm import scoped_session, sessionmaker
from tests.support.jobs import note
logging.config.dictConfig({"version": 1})
Session = scoped_session(sessionmaker())

@shop.actor(retry_delays=[])
def meddle(module: str):
    info = importlib.import_module(module).Session().info
    note("start", list(info))
    info["left behind"] = True
    raise ValueError
"""


@pytest.mark.parametrize("module", ["host", "imported_by_the_job"])
def test_in_a_worker_the_hosts_session_is_fresh_and_its_logging_silences_nothing(site, module):
    site.file("host.py", HOST_MODULE)
    site.file(
        "imported_by_the_job.py", "from host import *\nSession = scoped_session(sessionmaker())"
    )
    send = f"import host; host.meddle.send_many([({module!r},)] * 2)"
    site.python("-c", send, SHOP_MODULES="host").finish()

    log = site.drain("--threads", "1", SHOP_MODULES="host")
    assert site.keys() == [[], []]
    assert log.count("failed for good") == 2


def test_the_apps_that_a_factory_made_earlier_are_freed_and_the_last_one_serves():
    def create_app():
        app = Flask(__name__)
        shop.Shop(app, modules=["tests.support.jobs"])
        work.send("while it is made")
        return weakref.ref(app)

    apps = [create_app() for _ in range(3)]
    assert [app() is not None for app in apps] == [False, False, True]
