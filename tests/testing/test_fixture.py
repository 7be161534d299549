import json
from datetime import UTC, datetime, timedelta
from email.message import EmailMessage
from pathlib import Path

import flask_mail
import pytest

import shop
from tests.support import steered
from tests.support.jobs import unique, work


@pytest.fixture(autouse=True)
def _modules(monkeypatch):
    monkeypatch.setenv("SHOP_MODULES", "tests.support.jobs,tests.support.steered")
    monkeypatch.setenv("SHOP_ALLOWED_ACTORS", create_file.actor_name)


@shop.actor
def create_file():
    Path("once").touch(exist_ok=False)


def test_jobs_wait_until_they_are_drained_with_delays_skipped(jobs):
    work.send_with_options(args=("later",), delay=3_600_000)
    unique.send_many([("same",), ("same",)])

    assert [(job.arguments["key"], job.delay) for job in jobs.sent(work)] == [("later", 3600)]
    assert not Path("ledger").exists()
    assert jobs.drain() == 2


def test_a_failed_job_fails_the_test_unless_it_is_expected(jobs):
    work.send("a", "fail", "boom")
    with pytest.raises(AssertionError, match=r"tests.work\(key='a'.* after 4 attempt.*boom"):
        jobs.drain()

    work.send("b", "refuse", "Declined.")
    jobs.drain(may_fail=True)
    assert (jobs.failed[-1].description, jobs.failed[-1].reason) == ("Work on b", "Declined.")


def test_a_job_that_cannot_run_twice_is_shown(jobs):
    create_file.send()
    with pytest.raises(AssertionError, match=r"not idempotent.*FileExistsError"):
        jobs.drain(twice=True)


def test_a_missing_job_is_shown_beside_those_that_were_sent(jobs):
    with pytest.raises(KeyError), shop.transaction():
        work.send("rolled back")
        raise KeyError
    work.send("other")
    with pytest.raises(AssertionError, match=r"(?s)key='rolled back'.*was not sent.*key='other'"):
        jobs.assert_sent(work, "rolled back")


def test_jobs_are_found_cancelled_and_replaced_with_no_table_of_the_shops(jobs):
    kept = steered.total.send(7, failures=2).message_id
    steered.remind.send(1, "first")
    plain = work.send("a").message_id
    with shop.transaction():
        steered.remind.send_with_options(args=(1, "second"), delay=5000, replace=True)
        assert shop.cancel_job(plain)
    steered.remind.send(2)
    assert steered.remind.cancel(cart_id=2) == 1 and shop.find_job(kept).state == "waiting"

    assert jobs.drain() == 4
    assert (shop.find_job(kept).state, shop.find_job(kept).attempts) == ("done", 3)


def test_a_job_is_handed_back_at_each_checkpoint(site, jobs):
    counter = site.make_counter()
    steered.count_up.send(3)
    jobs.drain(interrupt=True, twice=True)
    assert site.keys() == [None, 1, 2, 3, 3] and counter() == 3


def test_snoozes_and_retry_for_run_on_the_fixtures_clock(jobs):
    steered.keep_trying.send(snoozes=True)
    steered.push_to_erp.send_many((number, 40_000, True) for number in range(2))
    jobs.drain(may_fail=True)
    assert ["still snoozing" in each.reason for each in jobs.failed] == 3 * [True]


def test_an_on_failure_job_is_sent_and_drained(jobs):
    steered.charge.send(7, "raise")
    jobs.drain(may_fail=True)
    jobs.assert_sent(steered.refund, 7, "raise")
    assert "refund" in Path("ledger").read_text()


def test_order_and_batches_hold_under_the_fixture(site, jobs):
    with shop.batch(then=steered.all_done.message("over")):
        steered.in_turn.send(1, 0, "fail")
        steered.in_turn.send(1, 1)
        steered.two_each.send_many([("a",)] * 3)
    jobs.drain()
    assert [key for key in site.keys("start") if key != "a"] == [[1, 0], [1, 0], [1, 1]]
    assert site.ledger("then")[0]["counts"] == [5, 5, 0, 0]


def test_flask_mail_sends_nothing_either(inline_site, mailbox, jobs):
    host, port = mailbox.address.split(":")
    inline_site.app.config.update(MAIL_SERVER=host, MAIL_PORT=int(port))
    with inline_site.app.app_context():
        message = flask_mail.Message("Hello", ["ann@example.com"], "Hi", sender="shop@example.com")
        flask_mail.Mail(inline_site.app).send(message)
    assert [each["Subject"] for each in jobs.mails] == ["Hello"] and mailbox.envelopes == []


def test_drain_within_runs_only_what_falls_due_in_that_time(jobs):
    for hours in (0, 2, 5):
        work.send_with_options(args=(str(hours),), delay=timedelta(hours=hours))
    runs = [jobs.drain(within=timedelta(hours=hours)) for hours in (0, 3, 1, 1)]
    assert runs == [1, 1, 0, 1]


def test_a_datetime_counts_from_the_fixtures_clock(jobs):
    hour = timedelta(hours=1)
    jobs.drain(within=24 * hour)
    work.send_with_options(args=("a",), expires=datetime.now(UTC) + hour)
    work.send_with_options(args=("b",), at=datetime.now(UTC) + hour)
    assert [jobs.drain(within=hour / 2) for _ in range(2)] == [1, 1]


def test_an_expired_job_stands_for_no_equal(jobs):
    steered.remind.send_with_options(args=(1, "stale"), expires=datetime.now(UTC))
    fresh = steered.remind.send_with_options(args=(1, "fresh"), expires=timedelta(hours=1))
    jobs.drain()
    assert shop.find_job(fresh.message_id).state == "done"


def test_priority_expiry_causes_and_holds_work_as_with_workers(jobs):
    work.send_with_options(args=("low",), priority="low")
    work.send_with_options(args=("high",), priority="high")
    late = work.send_with_options(args=("late", "later", 7200), expires=timedelta(hours=1))
    steered.call_carrier.send("wrong", 422)
    steered.push_for.send_many([("down",), ("down",), ("up",)])
    jobs.drain(within=timedelta(seconds=1), may_fail=True)
    Path("mended").touch()
    jobs.drain()

    entries = map(json.loads, Path("ledger").read_text().splitlines())
    started = [each["key"] for each in entries if each["event"] == "start"]
    assert started == ["high", "late", "wrong", "down", "up", "low", "down", "down"]
    assert shop.find_job(late.message_id).state == "cancelled"
    assert [job.priority for job in jobs.sent(work)] == ["low", "high", "normal"]


def test_a_single_mail_is_high_unless_its_sender_says_otherwise(jobs):
    message = EmailMessage()
    message["From"] = message["To"] = "a@example.com"
    message.set_content("Your driver is here.")
    shop.mail.send(message)
    shop.mail.send(message, priority="low", expires=timedelta(minutes=5))
    assert [job.priority for job in jobs.sent()] == ["high", "low"]
