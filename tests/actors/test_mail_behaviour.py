"""A mail server is judged by what it does."""

import asyncio
import time
from collections import Counter

import pytest

import shop
from shop.actors.mail import connecting
from shop.actors.mail.server_form import ServerForm, save_server
from shop.mail import find_mailing, start_mailing
from tests.actors.test_mail import mail
from tests.support.mocks import Mailbox, smtp_server
from tests.support.site import wait_until

PEOPLE = [f"c{number}@example.com" for number in range(12)]


@pytest.fixture
def site(make_site, mailbox):
    site = make_site("sqlite")
    site.configure(MAILER_DSN=f"smtp://{mailbox.address}", MESSENGER_RETRY_DELAYS="600")
    return site


@pytest.mark.parametrize(
    ("step", "answer"),
    [
        ("DATA", "554 Message rejected: Sending paused for this account"),
        ("DATA", "554 5.2.2 mailbox full; STOREDRV.Submission"),
        ("DATA", "450 Stundenkontingent erschöpft".encode()),
        ("RCPT", "450 4.2.1 Peak SMTP relay limit exceeded for customer"),
        ("RCPT", "550 5.1.1 User unknown"),
    ],
)
def test_equal_refusals_hold_the_mail_and_the_first_ones_lose_nothing(site, mailbox, step, answer):
    mailbox.quota, mailbox.for_everyone = ((0, answer), None) if step == "DATA" else (None, answer)
    mailing = start_mailing(PEOPLE, subject="News", text="Hi")
    site.worker()
    # By its first probe, the hold has brought back the mails that were refused before it.
    wait_until(lambda: site.sql("SELECT 1 FROM shop_mailer_troubles WHERE wait > 1"))
    wait_until(lambda: site.sql("SELECT max(attempts), count(*) FROM shop_jobs") == [(0, 12)])
    assert (find_mailing(mailing.id).state, find_mailing(mailing.id).waiting) == ("held", 12)
    assert site.failed() == [] and not shop.mail.is_suppressed(PEOPLE[0])

    mailbox.quota = mailbox.for_everyone = None
    wait_until(lambda: find_mailing(mailing.id).sent == 12)
    assert mailbox.recipients == sorted(PEOPLE)


def test_dead_and_limited_recipients_are_settled_at_once_and_hold_nobody(site, mailbox):
    dead, limited = (
        [f"{each}@{domain}" for each in range(10)] for domain in ("a.example", "b.example")
    )
    mailbox.answers = {each: ["550 5.1.1 User unknown"] for each in dead}
    mailbox.answers |= {each: ["421 4.7.1 Rate limit for this domain"] for each in limited}
    mailing = start_mailing([*dead, *limited, *PEOPLE], subject="News", text="Hi")
    site.drain("--threads", "1")
    found = find_mailing(mailing.id)
    assert (found.state, found.bounced, found.suppressed, found.sent) == ("sending", 10, 0, 12)
    assert site.sql("SELECT attempts FROM shop_jobs") == 10 * [(1,)]


class Picky(Mailbox):
    async def handle_DATA(self, server, session, envelope):
        if envelope.rcpt_tos[0].startswith("bad"):
            return "554 No."
        return await super().handle_DATA(server, session, envelope)


def test_a_new_mail_probes_at_once_and_the_refused_ones_then_spend_their_attempts(site):
    with smtp_server(Picky()) as server:
        for number in range(5):
            shop.mail.send(mail(f"bad{number}@example.com"))
        site.worker("--threads", "1", MAILER_DSN=f"smtp://{server.address}")
        wait_until(lambda: len(site.sql("SELECT 1 FROM shop_mail_refusals")) == 5)
        site.sql("UPDATE shop_mailer_troubles SET wait = 900")
        shop.mail.send(mail("good@example.com"))
        wait_until(lambda: server.recipients == ["good@example.com"])
        wait_until(lambda: len(site.failed()) == 5 and not site.sql("SELECT 1 FROM shop_jobs"))
    assert site.sql("SELECT 1 FROM shop_mailer_troubles") == []


def test_saving_the_settings_convicts_no_held_mail(site, mailbox):
    mailbox.for_everyone = "550 5.1.1 User unknown"
    mailing = start_mailing(PEOPLE[:4], subject="News", text="Hi")
    for _ in range(2):
        worker = site.worker()
        wait_until(lambda: site.sql("SELECT 1 FROM shop_mailer_troubles WHERE wait > 1"))
        worker.stop()
        save_server(site.runtime, ServerForm(*mailbox.address.split(":"), "none", sender=PEOPLE[5]))
    assert find_mailing(mailing.id).waiting == 4 and not any(map(shop.mail.is_suppressed, PEOPLE))


def test_a_refusal_that_our_own_address_got_too_suppresses_nobody(site, mailbox):
    mailbox.answers = {
        each: ["550 5.1.1 User unknown"] * 9 for each in (*PEOPLE[:3], "shop@example.com")
    }
    mailing = start_mailing(PEOPLE, subject="News", text="Hi")
    site.worker("--threads", "1")
    wait_until(lambda: (found := find_mailing(mailing.id)).sent == 9 and not found.waiting)
    assert not any(map(shop.mail.is_suppressed, PEOPLE))


class Trickling(Mailbox):
    """A spent quota, which has room for one mail whenever the test says so."""

    room = 0

    async def handle_DATA(self, server, session, envelope):
        if len(self.envelopes) >= self.room:
            return "550 5.4.5 Tageskontingent verbraucht"
        return await super().handle_DATA(server, session, envelope)


def test_a_quota_that_lets_a_mail_through_now_and_then_burns_no_other(site):
    with smtp_server(Trickling()) as server:
        mailing = start_mailing(PEOPLE[:7], subject="News", text="Hi")
        site.worker("--threads", "1", MAILER_DSN=f"smtp://{server.address}")
        for room in (1, 2, 3, 7):
            wait_until(lambda: site.sql("SELECT 1 FROM shop_mailer_troubles WHERE wait > 1"))
            server.room = room
            wait_until(lambda: find_mailing(mailing.id).sent == server.room)
    assert site.failed() == []


class Dropping(Mailbox):
    async def handle_MAIL(self, server, session, envelope, address, options):
        server.transport.abort()
        return "250 OK"


def test_a_server_that_hangs_up_before_any_recipient_is_held(site):
    with smtp_server(Dropping()) as server:
        mailing = start_mailing(PEOPLE, subject="News", text="Hi")
        site.drain(MAILER_DSN=f"smtp://{server.address}")
        assert site.sql("SELECT max(attempts) FROM shop_jobs") == [(0,)]
        assert site.sql("SELECT is_suspected FROM shop_mailer_troubles") == [(0,)]
        assert find_mailing(mailing.id).waiting == 12


class Moody(Mailbox):
    """In turn it pauses the account, limits a domain, caps its connections and drops the line."""

    def __init__(self):
        super().__init__()
        self.at_work, self.paused_until, self.met = 0, 0, Counter()

    def _is(self, mood, start, times):
        is_now = start <= len(self.envelopes) < start + 150 and self.met[mood] < times
        self.met[mood] += is_now
        return is_now

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.endswith("b.example") and self._is("limits a domain", 250, 10):
            return "450 Trop de messages pour ce domaine"
        return await super().handle_RCPT(server, session, envelope, address, options)

    async def handle_DATA(self, server, session, envelope):
        session.mails = getattr(session, "mails", 0) + 1
        if self._is("pauses", 50, 1):
            self.paused_until = time.monotonic() + 3
        if time.monotonic() < self.paused_until:
            return "554 Compte suspendu"
        if self.at_work >= 3 and self._is("is crowded", 500, 1000):
            return "432 4.3.2 Trop de connexions"
        if session.mails > 20 and self._is("is tired", 700, 1000):
            return "550 Assez pour cette connexion"
        if len(self.envelopes) % 50 == 49 and self._is(
            "drops", 800, 1 + len(self.envelopes) // 900
        ):
            server.transport.abort()
            return "421 Gone"
        self.at_work += 1
        await asyncio.sleep(0.1 if 480 < len(self.envelopes) < 520 else 0)
        self.at_work -= 1
        return await super().handle_DATA(server, session, envelope)


def test_a_thousand_each_get_one_mail_through_a_moody_server(site):
    people = [f"c{number}@{'ab'[number % 5 == 0]}.example" for number in range(1000)]
    with smtp_server(Moody()) as server:
        mailing = start_mailing(people, subject="News", text="Hi")
        site.worker(MAILER_DSN=f"smtp://{server.address}", MESSENGER_RETRY_DELAYS="0.2,0.2,0.2")
        wait_until(lambda: find_mailing(mailing.id).sent == 1000, 150)
    assert server.recipients == sorted(people) and len(+server.met) == 5
    assert site.failed() == []


def test_a_server_at_a_public_address_needs_tls(site, mailbox, monkeypatch):
    monkeypatch.setattr(connecting, "_is_public", lambda _: True)
    with pytest.raises(shop.ShopError, match="no encryption"):
        shop.mail.send_now(mail())
    site.configure(MAILER_DSN=f"smtp://{mailbox.address}?auto_tls=false")
    shop.mail.send_now(mail())
    assert len(mailbox.recipients) == 1
