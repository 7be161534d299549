"""SMTP as providers have it: their refusals, their logins, and headers that arrive as given."""

import base64
import re
from email import message_from_bytes, policy
from email.headerregistry import Address

import pytest
from aiosmtpd.smtp import AuthResult

import shop
from shop.actors.mail.answers import SmtpReply
from shop.actors.mail.server_form import ServerForm, save_server
from shop.mail import find_mailing, start_mailing
from tests.actors.test_mail import TO, mail
from tests.support.mocks import Mailbox, smtp_server
from tests.support.servers import free_port
from tests.support.site import wait_until

PEOPLE = [f"c{number}@example.com" for number in range(30)]


@pytest.fixture
def site(make_site, mailbox):
    site = make_site("sqlite")
    site.configure(MAILER_DSN=f"smtp://{mailbox.address}")
    return site


@pytest.fixture
def guarded():
    logins = []

    def check(server, session, envelope, mechanism, given):
        logins.append(given.password)
        return AuthResult(success=given.password == b"right", handled=False)

    with smtp_server(authenticator=check, auth_require_tls=False) as server:
        server.logins = logins
        yield server


def let_the_wait_pass(site):
    site.sql("UPDATE shop_mailer_troubles SET tried_at = tried_at - wait")
    site.sql("UPDATE shop_switches SET since = 0 WHERE kind = 'hold'")


def test_a_wrong_password_holds_all_mail_until_the_settings_are_saved(sql_site, guarded):
    site, (host, port) = sql_site, guarded.address.split(":")

    def save(password):
        save_server(site.runtime, ServerForm(host, port, "none", "u", password, "s@example.com"))

    save("wrong")
    mailing = start_mailing(PEOPLE, subject="News", text="Hi")
    shop.mail.send(mail())
    site.drain("--threads", "1")
    found = find_mailing(mailing.id)
    assert (found.state, found.waiting, len(guarded.logins)) == ("held", 30, 1)
    assert "535" in found.reason and "535" in site.shop("doctor", code=2).stdout

    let_the_wait_pass(site)
    site.drain()
    assert len(guarded.logins) == 2 and site.sql("SELECT wait FROM shop_mailer_troubles") == [(30,)]
    assert site.sql("SELECT max(attempts) FROM shop_jobs") == [(0,)] and site.failed() == []

    save("right")
    site.drain()
    assert guarded.recipients == sorted([*PEOPLE, TO]) and find_mailing(mailing.id).state == "done"


@pytest.mark.parametrize(
    "answer", ["421 4.7.0 Try later, c9@example.com", "550 5.4.5 Daily limit for c9@example.com"]
)
def test_throttling_and_a_quota_hold_a_mailing_which_goes_on_by_itself(site, mailbox, web, answer):
    mailbox.quota = (10, answer)
    mailing = start_mailing(PEOPLE, subject="News", text="Hi")
    site.drain("--threads", "1", SHOP_ALERT_URLS=f"json://{web.address}")
    found = find_mailing(mailing.id)
    assert (found.state, found.sent, found.failed) == ("held", 10, 0) and "@" not in found.reason
    assert answer[:9] in web.posts[-1]["message"] and "c9@" not in str(web.posts)

    mailbox.quota = None
    let_the_wait_pass(site)
    site.drain()
    assert mailbox.recipients == sorted(PEOPLE) and "Healthy" in site.shop("doctor").stdout


def test_after_three_days_the_mails_fail_and_can_be_replayed(site, mailbox):
    mailbox.quota = (0, "421 Closed")
    mailing = start_mailing(PEOPLE[:3], subject="News", text="Hi")
    site.drain()
    site.sql("UPDATE shop_jobs SET queued_at = queued_at - 3 * 86400")
    site.sql("UPDATE shop_mailer_troubles SET since = since - 3 * 86400")
    let_the_wait_pass(site)
    site.drain()
    assert ["three days" in job["reason"] for job in site.failed()] == [True] * 3
    assert find_mailing(mailing.id).state == "failed"

    mailbox.quota = None
    site.shop("failed", "replay", "--all", "--force")
    assert find_mailing(mailing.id).waiting == 3
    site.worker()
    wait_until(lambda: find_mailing(mailing.id).state == "done")
    assert mailbox.recipients == PEOPLE[:3]


def test_with_no_queue_a_mailing_stops_trying_a_server_that_refuses_us(inline_site, guarded):
    inline_site.configure(MAILER_DSN=f"smtp://u:wrong@{guarded.address}")
    found = start_mailing(PEOPLE, subject="News", text="Hi")
    assert (found.state, found.failed, len(guarded.logins)) == ("failed", 30, 1)


@pytest.mark.parametrize(
    ("answer", "whose"),
    [
        ("552 5.1.1 Boite du destinataire pleine. OFR_417 [417]", "mail"),
        ("550 5.1.1 <a@example.net> recipient rejected - extended quota violation", "mail"),
        ("550 5.1.1 <blocked@example.com>: Recipient address rejected: User unknown", "mailbox"),
        ("550 5.1.10 RESOLVER.ADR.RecipientNotFound", "mailbox"),
        ("550 No such user here", "mailbox"),
        ("450 4.1.1 User unknown, for now", "mail"),
        ("552 5.2.2 The account is over quota", "mail"),
        ("552 Message size limit exceeded", "mail"),
        ("550 5.1.1 Sender address rejected: User unknown", "mail"),
        ("554 5.7.1 Relay access denied", "mail"),
        ("550 5.7.1 Message rejected as spam", "mail"),
    ],
)
def test_which_answers_say_that_a_mailbox_does_not_exist(answer, whose):
    assert SmtpReply(int(answer[:3]), answer[4:]).says_no_such_mailbox == (whose == "mailbox")


def test_the_answer_to_a_mail_is_awaited_past_the_timeout(site, mailbox):
    mailbox.seconds_for_each = 3
    shop.mail.send(mail())
    assert "failed" not in site.drain(MAILER_DSN=f"smtp://{mailbox.address}?timeout=2")
    assert mailbox.recipients == [TO]


def test_ehlo_gives_a_full_name_or_an_address(site, mailbox):
    shop.mail.send_now(mail())
    assert "." in (name := mailbox.names.pop()) and "localhost" not in name
    site.configure(MAILER_DSN=f"smtp://{mailbox.address}?local_domain=web.shop.example")
    shop.mail.send_now(mail())
    assert mailbox.names == {"web.shop.example"}


class Microsoft(Mailbox):
    async def auth_XOAUTH2(self, server, arguments):
        proof = base64.b64decode(arguments[1])
        if proof == b"user=shop@example.com\1auth=Bearer fresh\1\1":
            return AuthResult(success=True)
        await server.challenge_auth("{}")
        return AuthResult(success=False, handled=False, message=f"535 No {arguments[1]}")


def test_a_login_by_oauth_asks_the_hosts_function_for_its_token(site):
    tokens = ["fresh", "stale"]
    with smtp_server(Microsoft(), auth_require_tls=False) as server:
        site.configure(MAILER_DSN=f"smtp://shop%40example.com@{server.address}?auth=xoauth2")
        shop.mail.oauth_token(tokens.pop)
        assert "535 No ***" in site.shop("mail", "test", TO, code=1).stderr
        site.shop("mail", "test", TO)
        assert (
            "No access token could be had: IndexError"
            in site.shop("mail", "test", TO, code=1).stderr
        )
        assert server.recipients == [TO]


@pytest.mark.parametrize(
    ("dsn", "words"),
    [
        ("smtps://{plain}", "Port 587 needs STARTTLS"),
        ("smtp://127.0.0.1:{closed}", "refuses the connection"),
        ("failover(smtp://u:p@a smtp://u:p@b)", "name one SMTP server"),
    ],
)
def test_a_socket_or_a_setting_that_fails_is_put_in_words(site, mailbox, dsn, words):
    site.configure(MAILER_DSN=dsn.format(plain=mailbox.address, closed=free_port()))
    assert words in site.shop("mail", "test", TO, code=1).stderr


def test_an_accented_domain_goes_as_punycode(site):
    with smtp_server(enable_SMTPUTF8=False) as server:
        site.configure(MAILER_DSN=f"smtp://{server.address}", MAILER_FROM="shop@thé.example")
        shop.mail.send_now(mail("ann@straße.example", **{"Reply-To": "help@thé.example"}))
    assert server.recipients == ["ann@xn--strae-oqa.example"]
    assert server.messages[0]["Reply-To"] == "help@xn--th-cja.example"


def test_long_headers_arrive_as_given(site, mailbox):
    names = ["Wholesale, retail and " + "other " * 12 + "orders", "Торговый дом, " * 5 + "отдел"]
    given = {
        "Subject": "Ваш заказ № 12345 отправлен и скоро будет доставлен по указанному вами адресу",
        "List-Unsubscribe": f"<https://shop.example/leave/{'x' * 200}>, <mailto:leave@example.com>",
        "In-Reply-To": f"<{'y' * 120}@example.com>",
        "X-Note": "two  spaces and " + "word " * 40 + "end",
    }
    message = mail(None, None, **given)
    message["To"] = [Address(name, f"n{n}", "example.com") for n, name in enumerate(names)]
    shop.mail.send_now(message)

    (got,), wire = mailbox.messages, mailbox.envelopes[0].original_content.decode("ascii")
    assert {name: got[name] for name in given} == given
    assert [each.display_name for each in got["To"].addresses] == names
    assert re.search(r"List-Unsubscribe: <https.*\r\n.*\r\nIn-Reply-To: <y", wire)
    with pytest.raises(shop.ShopError, match="998"):
        shop.mail.send(mail(**{"List-Unsubscribe": f"<https://shop.example/{'x' * 1000}>"}))


def test_headers_in_raw_utf8_are_delivered(site, mailbox):
    raw = "From: Maison Été <s@example.com>\nTo: Léa <léa@example.com>\nSubject: Prêt\nContent-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: 8bit\n\nÀ vous.\n"
    shop.mail.send(message_from_bytes(raw.encode(), policy=policy.default))
    assert site.json("jobs", "list")[0]["description"] == 'Mail to léa@example.com: "Prêt"'
    site.drain()
    (got,) = mailbox.messages
    assert mailbox.recipients == ["léa@example.com"] and got["From"] == "Maison Été <s@example.com>"
    assert (got["Subject"], got.get_content().strip()) == ("Prêt", "À vous.")
