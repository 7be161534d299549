"""Mail only for those who want it, and a person who asks to be forgotten."""

import re

import pytest
import sqlalchemy as sa
from flask_wtf import CSRFProtect

import shop
from shop.catalog import Customer
from shop.mail import find_mailing, is_suppressed, start_mailing
from tests.actors.test_mail import mail
from tests.actors.transfers.helpers import rows_of
from tests.support.jobs import work
from tests.support.steered import total

ANN, BOB = "ann@example.com", "bob@example.com"


@pytest.fixture
def site(make_site, mailbox):
    site = make_site("sqlite")
    site.configure(MAILER_DSN=f"smtp://{mailbox.address}")
    return site


def news(*people, **options):
    return start_mailing(people, **{"subject": "News", "text": "Hi"} | options).id


def test_a_mailbox_that_does_not_exist_gets_no_further_mailing_but_its_order_mail(site, mailbox):
    mailbox.answers = {ANN: ["550 5.1.1 User unknown"], BOB: ["550 5.7.1 Spam"]}
    first = news(ANN, BOB)
    site.drain()
    second = news("ANN@example.com", BOB)
    shop.mail.send(mail(ANN))
    site.drain()

    assert [(each.bounced, each.failed) for each in map(find_mailing, (first, second))] == [
        (1, 1),
        (1, 0),
    ]
    assert mailbox.recipients == [ANN, BOB] and len(site.failed()) == 1
    assert "example" not in str(site.sql("SELECT * FROM shop_suppressions"))


def test_one_click_unsubscribes_even_in_the_middle_of_a_mailing(site, mailbox):
    site.configure(SHOP_UNSUBSCRIBE_PATH="/unsubscribe", DEFAULT_URI="https://shop.example")
    CSRFProtect(site.app)
    news(ANN, text="Leave: {{ unsubscribe_url }}")
    site.drain()
    (got,), client = mailbox.messages, site.app.test_client()
    link = got["List-Unsubscribe"].strip("<>")
    assert link in got.get_content() and "ann%40" not in link
    assert got["List-Unsubscribe-Post"] == "List-Unsubscribe=One-Click"

    second = news(ANN, BOB)
    site.worker("--limit", "1").finish()
    assert "<button>" in client.get(link).text and not is_suppressed(ANN)
    assert client.post(link.replace("subscribe/", "subscribe/0")).status_code == 404
    assert client.post(link, data={"List-Unsubscribe": "One-Click"}).status_code == 200
    site.drain()
    assert mailbox.recipients == [ANN, BOB] and find_mailing(second).suppressed == 1


def test_a_dry_run_counts_what_a_launch_then_does(site, mailbox):
    site.shop(
        "mail", "suppress", "--file", site.file("out.txt", "gone@example.com\nx@example.com\n")
    )
    site.shop("mail", "unsuppress", "X@example.com")
    rows = ["ann;", "ann;yes", "bob;yes", "BOB;no", "cy;", "gone;oui", "x;subscribed"]
    table = "Adresse;Accepts Marketing\nnobody;yes\n" + "\n".join(rows).replace(
        ";", "@example.com;"
    )
    command = ["mailing", "send", site.file("list.csv", table), "--column", "email=Adresse"]
    command += ["--subject", "News", "--template", site.file("hi.txt", "Hi")]
    counts = {"invalid": 1, "duplicates": 2, "suppressed": 1, "declined": 2}

    assert site.json(*command, "--dry-run").items() >= (counts | {"valid": 2}).items()
    assert site.sql("SELECT count(*) FROM shop_mailings") == [(0,)]
    assert site.json(*command).items() >= (counts | {"waiting": 2}).items()
    site.drain()
    assert mailbox.recipients == [ANN, "x@example.com"]
    states = [each["state"] for each in site.json("mailing", "show", 1)["recipients"]]
    assert states == ["invalid", "sent", "declined", "declined", "suppressed", "sent"]


@pytest.mark.parametrize(
    ("html", "cause"),
    [
        ("Hello *|FNAME|*", "merge tag"),
        ("<a href='%%unsub_center_url%%'>", "merge tag"),
        ("<style>@media print{#menu{display:none}}</style>Sale{# note #}", "swallow"),
    ],
)
def test_what_another_tool_or_a_style_sheet_means_is_refused(site, html, cause):
    with pytest.raises(shop.ShopError, match=cause):
        news(ANN, html=html)
    assert news(ANN, html="{# {{ old }} #}{#note#}<a href='/%C3%A9%20'>50%</a>")


@pytest.mark.parametrize(
    "url",
    [
        "https://s.example/?e={{ email }}",
        "https://s.example/?e={{ email|urlencode }}",
        "{{ link }}",
    ],
)
def test_values_in_the_unsubscribe_url_are_quoted_once(site, jobs, url):
    link = "https://s.example/?e=a%2Bb%40example.com"
    news({"email": "a+b@example.com", "link": link}, unsubscribe_url=url)
    jobs.drain()
    assert jobs.mails[0]["List-Unsubscribe"] == f"<{link}>"


def test_the_counts_follow_a_cancelled_job_and_a_replay_after_a_cancel(site, mailbox):
    mailbox.answers = {ANN: ["552 Full"]}
    mailing = news(ANN, BOB, "cy@example.com")
    site.worker("--limit", "2", "--threads", "1").finish()
    site.shop("jobs", "cancel", "--search", "bob@", "--all", "--force")
    found = find_mailing(mailing)
    assert (found.failed, found.cancelled, found.waiting) == (1, 1, 1)

    shop.mail.cancel_mailing(mailing)
    site.shop("failed", "replay", "--all", "--force")
    site.drain()
    found = find_mailing(mailing)
    assert (found.state, found.cancelled, mailbox.envelopes) == ("cancelled", 3, [])


def places_that_hold(site, address):
    found = set()
    with site.runtime.database.read() as connection:
        for table in sa.inspect(connection).get_table_names():
            for row in connection.exec_driver_sql(f"SELECT * FROM {table}"):
                cells = [bytes(each) if isinstance(each, memoryview) else each for each in row]
                if re.search(rf"(?i)(?<!jo){address}", str(cells)):
                    found.add(table)
    return found


def test_a_person_is_forgotten_but_for_what_is_listed(sql_site, mailbox):
    site = sql_site
    site.configure(MAILER_DSN=f"smtp://{mailbox.address}", SHOP_KEEP_DAYS="1")
    mailbox.answers = {ANN: ["552 Full"] * 2}
    news(ANN, "joann@example.com")
    shop.mail.send(mail(ANN))
    work.send("order 7", "refuse", f"No parcel for\n{ANN.upper()}.")
    site.drain()
    site.shop("import", "stock", site.file("a.csv", f"ref,stock\n{ANN},1\nX,1\n"), code=1)
    shop.mail.send(mail(ANN))
    shared = mail(f"Ann <{ANN}>", f"About {ANN}", Cc=BOB)
    shared.set_content(f"Écrivez à {ANN}", cte="base64")
    shop.mail.send(shared)
    refund = total.send(1, ANN)
    news(ANN)
    shop.mail.suppress(ANN)
    with shop.transaction() as session:
        session.add(Customer(email=ANN, name="Ann"))

    before, planned = places_that_hold(site, ANN), shop.forget(ANN, dry_run=True)
    assert places_that_hold(site, ANN) == before
    result = site.json("forget", "Ann@Example.com", "--force")
    assert [result[name] for name in ("queued_mails", "failed_mails", "refused_rows")] == [2, 2, 1]
    assert planned["queued_mails"] == 2 and planned["recipients"] == result["recipients"] == 2
    assert [each["kind"] for each in result["listed"]] == ["job", "failed job", "customer"]
    assert refund.message_id in result["listed"][0]["which"] and is_suppressed(ANN)

    site.shop("jobs", "cancel", refund.message_id, "--force")
    site.shop("failed", "remove", "--all", "--force")
    assert places_that_hold(site, ANN) == {"shop_customers"}
    assert "joann@" in str(site.sql("SELECT address FROM shop_mailing_recipients"))
    assert [row[2] for row in rows_of(shop.transfers.find_transfer(1).refusals)] == ["ref", "X"]
    site.drain()
    got = mailbox.messages[-1]
    assert mailbox.recipients == [BOB, "joann@example.com"] and got["To"] is None
    assert (got["Subject"], got.get_content().strip()) == (
        "About [forgotten]",
        "Écrivez à [forgotten]",
    )


def test_forgetting_erases_a_waiting_jobs_stored_description(site):
    work.send("ann@example.com")
    shop.forget("ann@example.com")
    assert "ann@" not in site.sql("SELECT description FROM shop_jobs")[0][0]
