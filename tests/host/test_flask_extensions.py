"""Beside the libraries that a Flask shop usually has."""

import flask_babelplus
import flask_login
import flask_mail
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from flask import Flask, url_for
from flask_sqlalchemy import SQLAlchemy

import shop
from shop.actors.mail.composing import assemble
from tests.support.jobs import work

JOBS = "/admin/configuration/background-jobs"
ROOT = shop.Admin(1, "root", is_super=True)


@pytest.fixture
def app(inline_site):
    app = Flask("host", root_path=str(inline_site.folder))
    app.config.update(inline_site.settings, SECRET_KEY="tests")
    with app.app_context():
        yield app


@pytest.fixture
def store(app):
    app.config["SQLALCHEMY_DATABASE_URI"] = app.config["DATABASE_URL"]
    db = SQLAlchemy(app)

    class Order(db.Model):
        __tablename__ = "shop_order"
        id = db.Column(db.Integer, primary_key=True)
        paid = db.Column(db.Integer)

    shop.Shop(app, engine=db)
    db.create_all()
    db.session.add(Order(id=1))
    db.session.commit()
    yield db, Order
    db.session.remove()
    db.engine.dispose()


WRITES = {
    "add": lambda db, model: db.session.add(model(id=2)),
    "flush": lambda db, model: (db.session.add(model(id=2)), db.session.flush()),
    "change": lambda db, model: setattr(db.session.get(model, 1), "paid", 1),
    "delete": lambda db, model: db.session.delete(db.session.get(model, 1)),
    "statement": lambda db, model: db.session.execute(sa.update(model).values(paid=1)),
    "text": lambda db, model: db.session.execute(sa.text("UPDATE shop_order SET paid = 1")),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_of_the_hosts_session_in_our_block_is_refused(store, inline_site, write):
    with pytest.raises(shop.ShopError, match=r"using\(db.session\)"), shop.transaction():
        WRITES[write](*store)
        work.send("invoice")
    store[0].session.commit()
    assert inline_site.keys() == [] and inline_site.sql("SELECT * FROM shop_order") == [(1, None)]


def test_a_read_and_an_earlier_change_are_no_cause_for_a_refusal(store, inline_site):
    db, model = store
    with shop.transaction():
        db.session.execute(sa.text("SELECT 1"))
    db.session.get(model, 1).paid = 1
    with shop.transaction():
        work.send("invoice")
    assert inline_site.keys() == ["invoice"]


def test_alembic_sees_the_hosts_tables_and_none_of_ours(store):
    db, _ = store
    db.session.execute(sa.text("CREATE TABLE shop_stray (id INTEGER)"))
    options = {"include_name": shop.include_name}
    context = MigrationContext.configure(db.session.connection(), opts=options)
    changes = compare_metadata(context, db.metadata)
    assert [(verb, table.name) for verb, table in changes] == [("remove_table", "shop_stray")]


def test_without_the_catalog_its_table_names_are_the_hosts(app):
    shop.Shop(app, modules=[])
    assert shop.include_name("shop_orders", "table", {})
    assert not shop.include_name("shop_jobs", "table", {})


def test_a_jobs_links_follow_flasks_settings(app):
    app.config.update(
        SERVER_NAME="shop.example", PREFERRED_URL_SCHEME="https", APPLICATION_ROOT="/store"
    )
    app.add_url_rule("/reset", "reset")
    shop.Shop(app)
    links = []
    shop.actor(lambda: links.append(url_for("reset", _external=True)), actor_name="link").send()
    assert links == ["https://shop.example/store/reset"]


def test_the_doctor_only_mentions_localhost_in_prod(inline_site):
    inline_site.configure(APP_ENV="prod", MAILER_DSN="smtp://127.0.0.1:1")
    assert "localhost" in [note["check"] for note in inline_site.json("doctor")["notes"]]
    inline_site.configure(SERVER_NAME="shop.example")
    assert "localhost" not in inline_site.shop("doctor").stdout


@pytest.mark.parametrize("route", ["/admin/", "/admin/<path:_rest>"])
@pytest.mark.parametrize("host_is_first", [True, False])
def test_the_hosts_routes_win_and_ours_stay_reachable(app, route, host_is_first):
    steps = [
        lambda: app.add_url_rule(route, "theirs", lambda **_: "The host's"),
        lambda: shop.Shop(app, current_admin=lambda: ROOT),
    ]
    for step in steps[:: 1 if host_is_first else -1]:
        step()
    client = app.test_client()

    assert client.get(route.replace("<path:_rest>", "export")).text == "The host's"
    with app.test_request_context():
        home = url_for("shop_admin.home")
    assert "Recurring tasks" in client.get(home, follow_redirects=True).text
    assert ("Recurring tasks" in client.get(JOBS).text) == (route == "/admin/")


def test_a_catch_all_of_the_whole_site_takes_none_of_our_pages(app):
    app.add_url_rule("/<path:_page>", "cms", lambda **_: "The host's")
    shop.Shop(app, current_admin=lambda: ROOT)
    assert app.test_client().get("/admin/").location == JOBS


def test_flask_babelplus_chooses_the_language_of_pages_and_mails(app, inline_site):
    flask_babelplus.Babel(app, default_locale="fr")
    shop.Shop(app, current_admin=lambda: ROOT)
    assert "Travaux en échec" in app.test_client().get(JOBS).text

    app.jinja_env.globals["get_locale"] = flask_babelplus.get_locale
    inline_site.file("templates/hello/subject.txt", "{{ get_locale() }}")
    inline_site.file("templates/hello/body.txt", "")
    assert shop.mail.compose("hello", "a@example.com", locale="de")["Subject"] == "de"


@pytest.mark.parametrize(("user", "status"), [(None, 302), (flask_login.UserMixin(), 403)])
def test_an_anonymous_visitor_gets_the_hosts_login_page(app, user, status):
    manager = flask_login.LoginManager(app)
    manager.login_view = "sign_in"
    manager.request_loader(lambda _request: user)
    app.add_url_rule("/sign-in", "sign_in")
    shop.Shop(app, current_admin=lambda: None)
    response = app.test_client().get(JOBS)
    assert response.status_code == status
    assert user or response.location.startswith("/sign-in?next=")


def test_a_flask_mail_message_is_sent_whole_through_flask_mails_server(app, mailbox):
    host, port = mailbox.address.split(":")
    sender = ("Bols, tasses & thé", "shop@example.com")
    app.config.update(MAIL_SERVER=host, MAIL_PORT=int(port), MAIL_DEFAULT_SENDER=sender)
    app.config["MAILER_FROM"] = ""
    flask_mail.Mail(app)
    shop.Shop(app)
    message = flask_mail.Message(
        "Reçu",
        [("Zoé", "to@example.com")],
        "Merci",
        "<p>Merci</p>",
        cc=["Ann <cc@example.com>, cd@example.com"],
        bcc=["bcc@example.com"],
        reply_to="help@example.com",
        extra_headers={"X-Order": "7"},
    )
    message.attach("reçu.pdf", "application/pdf", b"\0\xff", headers={"Content-ID": "<r>"})
    message.attach("lines.csv", "text/csv", "thé")
    shop.mail.send(message)
    shop.mail.send(assemble("plain@example.com", "Plain", "", None))

    got, plain = mailbox.messages
    assert mailbox.envelopes[0].rcpt_tos == [
        f"{each}@example.com" for each in ("to", "cc", "cd", "bcc")
    ]
    assert b"bcc@" not in mailbox.envelopes[0].content
    assert got["From"].addresses[0].display_name == sender[0] and plain["From"] == got["From"]
    assert (got["Subject"], got["To"], got["X-Order"]) == ("Reçu", "Zoé <to@example.com>", "7")
    assert (got["Reply-To"], got["Message-ID"]) == ("help@example.com", message.msgId)
    assert got.get_body(["html"]).get_content().strip() == "<p>Merci</p>"
    assert [
        (each.get_filename(), each.get_content(), each["Content-ID"])
        for each in got.iter_attachments()
    ] == [
        ("reçu.pdf", b"\0\xff", "<r>"),
        ("lines.csv", "thé", None),
    ]


def test_under_the_fixture_no_mail_or_notification_leaves(app, mailbox, web, jobs):
    app.config.update(MAILER_DSN=f"smtp://{mailbox.address}", APP_ENV="prod")
    app.config["SHOP_CHANNEL_OPS"] = f"json://{web.address}"
    shop.Shop(app)
    shop.mail.send(assemble("a@example.com", "Queued", "", None))
    shop.mail.send_now(assemble("b@example.com", "At once", "", None))
    shop.mail.start_mailing(["c@example.com"], subject="News", text="Hello")
    shop.notify("ops", "Stock is low")
    jobs.drain()

    assert mailbox.envelopes == [] and web.posts == []
    assert [mail["Subject"] for mail in jobs.mails] == ["Queued", "News", "At once"]
    assert jobs.notifications == [("ops", "Stock is low", None)]
