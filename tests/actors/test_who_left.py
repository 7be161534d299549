"""Nobody who has left is mailed, and everyone can leave."""

import re
from datetime import UTC, datetime, timedelta

import pytest

import shop
from shop.mail import cancel_mailing, find_mailing, resume_mailing, start_mailing
from tests.admin.test_mounted import Visitor, upload
from tests.support.site import wait_until

A, B = "a@example.com", "b@example.com"


@pytest.fixture
def site(make_site, mailbox):
    site = make_site("none")
    site.configure(MAILER_DSN=f"smtp://{mailbox.address}")
    return site


def send(site, content, *options, text="Hi", code=0):
    files = (site.file("list.csv", content), "--template", site.file("body.txt", text))
    return site.shop("mailing", "send", *files, "--subject", "News", *options, code=code).output


@pytest.mark.parametrize(
    "content",
    [
        f"Email Address,OPTIN_TIME,UNSUB_TIME\n{A},2024-01-05,0000-00-00\n{B},2024-01-05,2025-03-01\n",
        f"email,CLEAN_TIME\n{A},\n{B},2025-03-01 09:00:00\n",
        f"email,Statut\n{A},active\n{B},Unsubscribed\n",
        f"email,status,unsubscribed_at\n{A},active,\n{B},active,2025-03-01\n",
        f"email,Unsubscribed\n{A},no\n{B},yes\n",
        f"email,name,country,unsubscribe_url\n{A},Ann,NO,https://shop.example/1\n",
        f"email,Unsubscribed\n{A},N/A\n{B},✓\n",
        f"email,Unsubscribe reason\n{A},\n{B},too many mails\n",
        f"email,Do not email\n{A},\n{B},yes\n",
        f"Ann;{A}\n",
    ],
)
def test_a_list_that_says_who_left_is_honoured(site, mailbox, content):
    send(site, content)
    assert mailbox.recipients == [A]


def test_a_column_of_yes_and_no_is_asked_about_once(site, mailbox):
    content = f"ID;Email address;Рассылка\n7;{A};1\n8;{B};0\n"
    assert "--column 'consent=Рассылка' --send-if 1" in send(site, content, code=1)
    send(site, content, "--column", "consent=Рассылка", "--send-if", "1")
    assert 'decided by "Рассылка"' in send(site, content, "--dry-run")
    send(site, content)
    assert mailbox.recipients == [A, A]


def test_that_no_column_decides_silences_no_new_doubt(site, mailbox):
    content = f"email,vip,status\n{A},yes,active\n{B},no,active\n"
    send(site, content, "--column", "consent=-")
    send(site, content.replace("no,active", "no,unsubscribed"))
    send(site, f"email,gold\n{A},yes\n{B},no\n", text="{{ gold }}")
    assert mailbox.recipients == [A, A, A, B, B]


def test_states_in_another_language_are_asked_about(site):
    assert "--send-if 'abonné'" in send(site, f"email;Statut\n{A};abonné\n{B};désabonné\n", code=1)


def test_a_dict_may_say_that_someone_has_left(site, mailbox):
    people = [{"email": A, "unsubscribed_at": None}, {"email": B, "unsubscribed": True}]
    assert start_mailing(people, subject="News", text="Hi").declined == 1
    assert mailbox.recipients == [A]


@pytest.mark.parametrize("once", [["--no-unsubscribe"], []])
def test_a_mail_to_everyone_does_not_change_who_gets_the_next(site, mailbox, once):
    content = f"email,Unsubscribed\n{A},\n{B},2025-03-01\n"
    send(site, content, "--column", "consent=-", *once)
    send(site, content)
    assert mailbox.recipients == [A, A, B]


def test_a_recall_leaves_the_lists_layout_as_it_was(site, mailbox):
    content = f"email,Рассылка\n{A},1\n{B},0\n"
    send(site, content, "--column", "consent=Рассылка", "--send-if", "1")
    send(site, content, "--column", "consent=-", "--no-unsubscribe")
    send(site, content)
    assert mailbox.recipients == [A, A, A, B]


def test_another_tools_column_of_links_does_not_replace_ours(site, mailbox):
    send(site, f"email,Unsubscribe URL\n{A},https://other.example/1\n")
    (got,) = mailbox.messages
    assert got["List-Unsubscribe"] and "other.example" not in got.as_string()


def test_a_resumed_mailing_keeps_its_time(make_site, mailbox):
    (site := make_site("sqlite")).configure(MAILER_DSN=f"smtp://{mailbox.address}")
    at = datetime.now(UTC) + timedelta(days=1)
    cancel_mailing((mailing := start_mailing([A], subject="News", text="Hi", at=at)).id)
    resume_mailing(mailing.id)
    site.drain()
    assert mailbox.recipients == [] and find_mailing(mailing.id).waiting == 1
    site.sql("UPDATE shop_jobs SET available_at = 0")
    site.drain()
    assert mailbox.recipients == [A]


def test_the_preview_asks_lists_the_rows_that_get_no_mail_and_offers_them(site, mailbox):
    visitor, form = Visitor(site), {"subject": "News", "text": "Hi"}
    file = upload(f"email;Newsletter\n{A};1\nbroken;1\n{B};0\n{A.upper()};1\n")
    page = visitor.post("/admin/mailings/new", file=file, **form).text
    assert "Who is to get the mail?" in page
    form |= {"ticket": re.search('"ticket" value="(.+?)"', page)[1], "consent": "Newsletter\t1"}
    page = visitor.post("/admin/mailings/new", **form).text
    assert all(each in page for each in ("no valid address", "Row 2 has this address too", B))
    listed = visitor.post("/admin/mailings/new", action="download", **form).text
    assert [row.split(",")[2] for row in listed.splitlines()[1:]] == [
        "invalid",
        "declined",
        "duplicate",
    ]
    page = visitor.post("/admin/mailings/new", action="launch", **form).text
    assert mailbox.recipients == [A] and "What was sent" in page
    assert 'value="News"' in visitor.get("/admin/mailings/new?like=1").text


def test_with_nothing_set_a_mail_can_be_left_but_for_a_notice_to_everyone(site, mailbox):
    site.configure(DEFAULT_LOCALE="fr", MAILER_FROM="Maison Thé <shop@example.com>")
    start_mailing(
        [A], subject="News", text="Salut", html='<html lang="de"><body>Hallo</body></html>'
    )
    (got,) = mailbox.messages
    link = re.search(r"Abmelden: (\S+)", got.get_body("plain").get_content())[1]
    assert f'{link}">Abmelden</a></p></body>' in got.get_body("html").get_content()
    assert "List-Unsubscribe-Post" not in got
    assert "Maison Thé" in site.app.test_client().post(link).text

    assert start_mailing([A], subject="News", text="Hi").suppressed == 1
    start_mailing([A], subject="Recall", text="Stop using it", unsubscribe_url=False)
    assert (
        "List-Unsubscribe" not in mailbox.messages[1]
        and "http" not in mailbox.messages[1].get_content()
    )
    start_mailing([B], subject="News", text="Salut")
    assert "Se désinscrire" in mailbox.messages[2].get_content()


def test_in_prod_a_link_to_localhost_is_refused(site, mailbox):
    site.configure(APP_ENV="prod")
    assert "Set DEFAULT_URI" in send(site, f"{A}\n", code=1)
    site.configure(DEFAULT_URI="https://shop.example")
    send(site, f"{A}\n")
    assert "List-Unsubscribe-Post" in mailbox.messages[0]


def test_a_cancel_counts_truly_and_a_resume_mails_the_rest_once(sql_site, mailbox):
    site, people = sql_site, [f"c{number}@example.com" for number in range(30)]
    site.configure(MAILER_DSN=f"smtp://{mailbox.address}")
    mailbox.answers[people[0]], mailbox.seconds_for_each = ["554 No."], 0.5
    mailing = start_mailing(people, subject="News", text="Hi")
    worker = site.worker("--threads", "2")
    wait_until(lambda: find_mailing(mailing.id).sent)
    site.shop("pause", "mailing")
    stopped = cancel_mailing(mailing.id)
    worker.stop()
    assert 0 < stopped <= find_mailing(mailing.id).cancelled

    mailbox.seconds_for_each = 0
    shop.mail.suppress(people[-1])
    assert resume_mailing(mailing.id).state == "sending" and site.failed() == []
    site.shop("resume", "mailing")
    site.drain()
    assert mailbox.recipients == sorted(people[:-1])
    assert "no cancelled or failed" in site.shop("mailing", "resume", mailing.id, code=1).stderr


def test_forgetting_leaves_no_name_and_outlasts_a_mail_on_its_way(make_site, mailbox):
    site = make_site("sqlite", MAILER_DSN=f"smtp://{mailbox.address}")
    mailbox.seconds_for_each, mailbox.quota = 1, (0, f"554 Not for {A}")
    start_mailing([{"email": A, "name": "Zoe"}], subject="News for {{ name }}", text="Hi")
    worker = site.worker()
    wait_until(lambda: mailbox.names)
    assert shop.forget(A)["left"] == 0
    worker.stop()
    names = ("jobs", "failed_jobs", "job_records", "mailing_recipients")
    stored = str([site.sql(f"SELECT * FROM shop_{each}") for each in names])
    assert A not in stored and "Zoe" not in stored
