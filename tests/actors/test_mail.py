import pickle
import ssl
from email.message import EmailMessage

import pytest
import trustme
from aiosmtpd.smtp import AuthResult

import shop
from shop.actors.mail.composing import assemble
from shop.actors.mail.mailer import Mailer
from shop.catalog import Customer, Order
from tests.support.mocks import smtp_server
from tests.support.site import wait_until

TO = "one@example.com"


def mail(to=TO, subject="Your order", **headers):
    message = EmailMessage()
    for name, value in {"To": to, "Subject": subject, **headers}.items():
        if value:
            message[name] = value
    message.set_content("Déjà payé\n.\n.hidden\n")
    return message


@pytest.fixture
def site(make_site, mailbox):
    return make_site("sqlite", MAILER_DSN=f"smtp://{mailbox.address}")


def test_a_mail_arrives_intact_and_bcc_is_in_no_header(site, mailbox):
    message = mail("Zoé Ä <one@example.com>", "Reçu n° 7 " * 12 + "✓", Bcc="zoé@example.com")
    message.add_alternative('<img src="cid:logo">', subtype="html")
    message.get_body(("html",)).add_related(b"\x89PNG\0", "image", "png", cid="<logo>")
    message.add_attachment(bytes(range(256)), "application", "pdf", filename="reçu.pdf")
    identifiers = {shop.mail.send(message), shop.mail.send(message)}
    log = site.drain("-v")

    assert len(identifiers) == len({each["Message-ID"] for each in mailbox.messages}) == 2
    assert mailbox.envelopes[0].rcpt_tos == [TO, "zoé@example.com"]
    got = mailbox.messages[0]
    assert (got["Subject"], got["To"], got["From"]) == (
        message["Subject"],
        message["To"],
        "shop@example.com",
    )
    assert set(got) == {
        "To",
        "From",
        "Subject",
        "Date",
        "Message-ID",
        "MIME-Version",
        "Content-Type",
    }
    assert got.get_body(("plain",)).get_content().splitlines() == ["Déjà payé", ".", ".hidden"]
    assert [
        part.get_content()
        for part in got.walk()
        if part.get_content_maintype() in ("image", "application")
    ] == [b"\x89PNG\0", bytes(range(256))]
    assert "example.com" not in log and "Reçu" not in log


def test_a_line_break_never_starts_a_header(site, mailbox):
    site.file("templates/note/subject.txt", "Hello {{ name }}")
    site.file("templates/note/subject.fr.txt", "Bonjour {{ name }}")
    site.file("templates/note/body.html", "<p>{{ name }}</p>")
    name = "<b>\r\nX-Injected: 1"
    shop.mail.send_now(shop.mail.compose("note", (name, TO), {"name": name}, locale="fr-CA"))
    shop.mail.send_now(mail(subject="=?utf-8?q?Hello=0AX-Injected:_1?="))

    assert [each["X-Injected"] for each in mailbox.messages] == [None, None]
    assert mailbox.messages[0]["Subject"] == "Bonjour <b> X-Injected: 1"
    assert "&lt;b&gt;" in mailbox.messages[0].get_content()


def test_a_mail_that_cannot_go_is_refused_when_it_is_sent(site):
    large = mail()
    large.add_attachment(bytes(12 * 2**20), "application", "pdf")
    for message, cause in [
        (mail(to=None), "no recipient"),
        (mail("nobody"), "no valid address"),
        (large, "size limit"),
    ]:
        with pytest.raises(shop.ShopError, match=cause):
            shop.mail.send(message)
    site.configure(MAILER_FROM="")
    with pytest.raises(shop.ShopError, match="no sender"):
        shop.mail.send(mail())
    assert site.stats()["waiting"] == 0


def test_only_refused_recipients_are_retried_and_replayed(sql_site, mailbox):
    site = sql_site
    mailbox.answers = {"busy@example.com": ["451 Later"], "full@example.com": ["552 Full"] * 2}
    shop.mail.send(mail(Cc="busy@example.com, full@example.com"))
    site.worker(MAILER_DSN=f"smtp://{mailbox.address}")
    (failed,) = wait_until(site.failed)

    assert mailbox.recipients == ["busy@example.com", TO]
    assert "552 Full" in failed["reason"] and failed["attempts"] == 2
    assert TO in failed["description"] and "Your order" in failed["description"]

    site.sql("UPDATE shop_mail_receipts SET accepted_at = accepted_at - 8 * 86400")
    site.shop("schedule", "run", "maintenance-purge")
    site.shop("failed", "replay", "--all", "--force")
    wait_until(lambda: len(mailbox.recipients) >= 3)
    assert mailbox.recipients == ["busy@example.com", "full@example.com", TO]
    assert len({each["Message-ID"] for each in mailbox.messages}) == 1


def test_a_kill_between_the_receipt_and_the_acknowledgement_sends_nothing_twice(sql_site, mailbox):
    site, mailer = sql_site, {"MAILER_DSN": f"smtp://{mailbox.address}"}
    shop.mail.send(mail(), code="die")
    site.worker(**mailer).finish(-9)
    worker = site.worker("--limit", "1", **mailer)
    worker.finish()

    assert mailbox.recipients == [TO] and site.failed() == []


def test_the_orders_history_gets_its_line_whatever_other_listeners_do(site, mailbox):
    with shop.transaction() as session:
        session.add(
            Order(ref="A1", total=1, currency="EUR", customer=Customer(email=TO, name="One"))
        )
        shop.mail.send(mail(), order_ref="A1", code="fail")
    site.drain()

    assert site.sql("SELECT event, code, actor FROM shop_order_history") == [
        ("email_sent", "fail", "system")
    ]
    assert mailbox.recipients == [TO] and site.stats()["delayed"] == 0


@pytest.mark.parametrize(("hang_up", "connections"), [(False, 1), (True, 5)])
def test_a_connection_is_reused_and_a_closed_one_costs_no_attempt(
    site, mailbox, hang_up, connections
):
    mailbox.hang_up = hang_up
    for _ in range(5):
        shop.mail.send(mail())
    assert "failed" not in site.drain("--threads", "1")
    assert (len(mailbox.envelopes), len(mailbox.peers)) == (5, connections)


def test_a_silent_server_is_a_reason_to_retry(site, mailbox):
    mailbox.seconds_for_a_recipient = 30
    shop.mail.send(mail())
    site.drain(MAILER_DSN=f"smtp://{mailbox.address}?timeout=0.5", MESSENGER_RETRY_DELAYS="600")
    assert site.stats()["delayed"] == 1


@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
def test_tls_is_verified_and_credentials_stay_out_of_reasons(site, scheme):
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    trusted = site.file("ca.pem", authority.cert_pem.bytes())

    def check(server, session, envelope, mechanism, given):
        refusal = f"535 No {given.login.decode()} with {given.password.decode()}"
        return (
            AuthResult(success=True)
            if given.password == b"p@ss"
            else AuthResult(success=False, handled=False, message=refusal)
        )

    tls = (
        {"tls_context": context}
        if scheme == "smtp"
        else {"ssl_context": context, "auth_require_tls": False}
    )
    with smtp_server(authenticator=check, **tls) as server:

        def attempt(password, options, code):
            site.configure(MAILER_DSN=f"{scheme}://postbox:{password}@{server.address}{options}")
            return site.shop("mail", "test", TO, code=code).output

        assert "certificate" in attempt("p@ss", "", 1)
        assert "535 No *** with ***" in attempt("wr@ng", f"?cafile={trusted}", 1)
        assert "250 Queued as 7" in attempt("p@ss", f"?cafile={trusted}", 0)
        assert server.recipients == [TO]


def test_credentials_do_not_cross_a_network_in_clear(site, mailbox, monkeypatch):
    monkeypatch.setattr(Mailer, "is_local", False)
    site.configure(MAILER_DSN=f"smtp://user:secret@{mailbox.address}")
    assert "offers no encryption" in site.shop("mail", "test", TO, code=1).stderr


def test_an_accented_address_gets_a_clear_reason_where_smtputf8_is_missing(site):
    with smtp_server(enable_SMTPUTF8=False) as server:
        site.configure(MAILER_DSN=f"smtp://{server.address}")
        assert "SMTPUTF8" in site.shop("mail", "test", "zoé@example.com", code=1).stderr


@pytest.mark.parametrize(
    ("dsn", "reason"), [("", "No mail server"), ("null://", "APP_ENV is prod")]
)
def test_a_worker_never_swallows_mail_in_production(site, dsn, reason):
    shop.mail.send(mail())
    log = site.drain("--quiet", MAILER_DSN=dsn, APP_ENV="prod")
    assert reason in site.failed()[0]["reason"]
    assert ("null://" in log) == bool(dsn)


def test_the_mailers_rate_holds_mail_back(site, mailbox):
    site.configure(MAILER_DSN=f"smtp://{mailbox.address}?max_per_second=0.001")
    for _ in range(3):
        shop.mail.send(mail())
    worker = site.worker()
    wait_until(lambda: mailbox.envelopes)
    worker.stop()
    assert len(mailbox.envelopes) == 1 and site.stats()["waiting"] == 2


def test_a_notification_carries_its_channels_name_and_is_retried(site, web):
    site.configure(SHOP_CHANNEL_OPS_TEAM=f"json://{web.address}/secret-token")
    with pytest.raises(shop.ShopError, match="SHOP_CHANNEL_SALES"):
        shop.notify("sales", "Hello")
    web.answers.append(500)
    shop.notify("ops-team", "Stock is low")
    assert b"secret-token" not in site.sql("SELECT body FROM shop_jobs")[0][0]

    log = site.worker("--limit", "2", "-v").finish()
    assert [post["message"] for post in web.posts] == ["Stock is low"] * 2
    assert "secret-token" not in log


def test_mails_share_their_header_classes_and_can_still_be_pickled():
    first, second = (assemble(TO, subject, "Text", "<p>Text</p>") for subject in "ab")
    assert type(first["Subject"]) is type(second["Subject"])
    assert pickle.loads(pickle.dumps(first))["To"].addresses[0].addr_spec == TO
