import pytest

import shop
from shop.mail import find_mailing, start_mailing


@pytest.fixture
def site(make_site, mailbox):
    return make_site("sqlite", MAILING_MAILER_DSN=f"smtp://{mailbox.address}")


def test_a_table_becomes_one_mail_for_each_valid_address(site, mailbox, caplog):
    table = "Newsletter\n\nE-Mail;First name\none@example.com;<Zoé>\nONE@example.com;Again\nnope;X\nfull@example.com;Y\n"
    mailbox.answers = {"full@example.com": ["552 Full"]}
    url = "https://shop.example/leave/" + "x" * 90 + "?email={{ email | urlencode }}"
    launched = site.json(
        *(
            "mailing",
            "send",
            site.file("list.csv", table.encode("cp1252")),
            "--subject",
            "For {{ first_name }}",
        ),
        *(
            "--template",
            site.file("news.html", "<p>{{ first_name }}</p>"),
            "--unsubscribe-url",
            url,
        ),
    )
    assert "No worker has been serving" in caplog.text
    assert (launched["waiting"], launched["duplicates"], site.stats()["waiting"]) == (2, 1, 0)
    site.drain("mailing")

    (message,) = mailbox.messages
    assert message["Subject"] == "For <Zoé>" and "&lt;Zoé&gt;" in message.get_content()
    assert b"x?email=one%40example.com>\r\n" in mailbox.envelopes[0].original_content
    shown = site.json("mailing", "show", launched["id"])
    assert (shown["state"], shown["sent"], shown["failed"], shown["waiting"]) == ("done", 1, 1, 0)
    assert [(each["row"], each["state"]) for each in shown["problems"]] == [
        (6, "invalid"),
        (7, "failed"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{% if %}", "syntax error on line 1"),
        ("{% if false %}{{ nmae }}{% endif %}", 'Did you mean "name"'),
        ("{{ name.__class__.__mro__ }}", "unsafe"),
        ("{{ name * 999999999999 }}", "not allowed"),
        ("{% include '.env' %}", "cannot be rendered"),
    ],
)
def test_a_bad_template_is_refused_before_anything_is_stored(site, text, cause):
    with pytest.raises(shop.ShopError, match=cause):
        start_mailing([{"email": "one@example.com", "name": "One"}], subject="News", text=text)
    assert site.sql("SELECT count(*) FROM shop_mailings") == [(0,)]


def test_a_fan_out_that_is_delivered_twice_doubles_and_skips_no_mail(sql_site, mailbox):
    addresses = sorted(f"customer{number}@example.com" for number in range(450))
    mailing = start_mailing(addresses, subject="News", text="Hello")
    sql_site.inject(bytes(sql_site.sql("SELECT body FROM shop_jobs")[0][0]), "mailing")
    sql_site.drain(MAILER_DSN=f"smtp://{mailbox.address}")

    assert mailbox.recipients == addresses
    assert find_mailing(mailing.id).sent == 450 and sql_site.failed() == []


def test_a_cancelled_mailing_sends_no_more(site, mailbox):
    mailing = start_mailing(
        (f"c{number}@example.com" for number in range(300)), subject="News", text="Hi"
    )
    site.worker("--limit", "4", "--threads", "1").finish()
    site.shop("mailing", "cancel", mailing.id)
    site.drain()

    found = find_mailing(mailing.id)
    assert (found.state, found.sent, found.cancelled, len(mailbox.envelopes)) == (
        "cancelled",
        3,
        297,
        3,
    )


def test_without_a_queue_a_mailing_runs_at_once_and_records_its_failures(inline_site, mailbox):
    inline_site.configure(MAILER_DSN=f"smtp://{mailbox.address}")
    mailbox.answers = {"a@example.com": ["451 Later"]}
    mailing = start_mailing(["a@example.com", "b@example.com"], subject="News", text="Hi")
    assert (mailing.sent, mailing.failed) == (1, 1)


def test_a_mail_that_is_unreadable_counts_as_failed(site):
    mailing = start_mailing(["a@example.com"], subject="News", text="Hi")
    site.worker("--limit", "1").finish()
    site.sql("UPDATE shop_jobs SET body = substr(body, 1, 150) WHERE id = 2")
    site.drain()

    found = find_mailing(mailing.id)
    assert (found.state, found.failed) == ("failed", 1)


def test_the_purge_takes_an_old_mailing_whose_jobs_are_gone(site):
    mailing = start_mailing(["a@example.com"], subject="News", text="Hi")
    site.sql("UPDATE shop_mailings SET created_at = 0")
    site.shop("schedule", "run", "maintenance-purge")
    assert find_mailing(mailing.id)

    site.sql("DELETE FROM shop_jobs")
    site.shop("schedule", "run", "maintenance-purge")
    assert find_mailing(mailing.id) is None
