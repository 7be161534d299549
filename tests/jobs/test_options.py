from datetime import UTC, datetime, timedelta
from decimal import Decimal
from email.message import EmailMessage
from zoneinfo import ZoneInfo

import pytest

import shop
from tests.support.jobs import work
from tests.support.steered import charge, count_up, remind, total

HOUR = timedelta(hours=1)


def declare(function=lambda order_id: None, name="tests.declared", **options):
    return shop.actor(function, actor_name=name, **options)


@pytest.fixture(autouse=True)
def _forget_what_is_declared(monkeypatch):
    before = dict(shop.host.registry.actors)
    yield
    shop.host.registry.actors.clear()
    shop.host.registry.actors.update(before)


def priced(order_id: Decimal): ...
def numbered(order_id: int): ...


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keep": 7}, "length of time"),
        ({"retry_for": HOUR, "retry_delays": []}, "has none"),
        ({"retry_for": HOUR, "queue_name": "async_heavy"}, "has none"),
        ({"unique_for": HOUR}, "needs unique"),
        ({"in_order": ["order"]}, "Did you mean"),
        ({"in_order": []}, "list of the actor's parameters"),
        ({"in_order": ["order_id"], "unique": True}, "would break in_order"),
        ({"on_failure": print}, "another actor"),
        ({"on_failure": charge}, "other parameters"),
    ],
)
def test_options_that_make_no_sense_are_refused_when_declared(options, cause):
    with pytest.raises(shop.ShopError, match=cause):
        declare(**options)


def test_a_handler_with_other_types_or_in_a_circle_is_refused():
    first = declare(numbered, "tests.first")
    with pytest.raises(shop.ShopError, match="another type"):
        declare(priced, on_failure=first)
    with pytest.raises(shop.ShopError, match="leads back"):
        declare(numbered, "tests.first", on_failure=declare(on_failure=first))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"at": datetime(2030, 1, 1)}, "with a time zone"),
        ({"at": datetime.now(UTC) + 100 * HOUR}, "with no queue"),
        ({"at": datetime.now(UTC), "delay": 1}, "not both"),
        ({"replace": True}, "needs unique"),
    ],
    ids=["naive", "early", "both", "replace"],
)
def test_a_send_that_cannot_mean_what_it_says_is_refused(inline_site, options, cause):
    with pytest.raises(shop.ShopError, match=cause):
        work.send_with_options(args=("a",), **options)
    assert inline_site.keys() == []


def test_at_is_right_across_a_change_of_the_clocks(sql_site):
    year = datetime.now().year + 1
    for month, hour in ((1, 8), (7, 7)):
        at = datetime(year, month, 9, 9, tzinfo=ZoneInfo("Europe/Paris"))
        sent = work.send_with_options(args=("sale",), at=at)
        assert shop.find_job(sent.message_id).due_at == datetime(year, month, 9, hour, tzinfo=UTC)


def test_a_mail_and_a_mailing_wait_for_their_time(site):
    site.configure(SHOP_TIMEZONE="Europe/Paris")
    year, message = datetime.now().year + 1, EmailMessage()
    message["To"] = "a@example.com"
    shop.mail.send(message, at=datetime(year, 1, 9, 8, tzinfo=UTC))
    mailing = ["mailing", "send", site.file("a.csv", "email\na@example.com"), "--subject", "Sale"]
    mailing += ["--template", site.file("a.txt", "Hello"), "--at"]
    site.shop(*mailing, f"{year}-01-09 09:00")

    due = [job["due_at"] for job in site.json("jobs", "list", "--state", "delayed")]
    assert due == 2 * [f"{year}-01-09T08:00:00+00:00"]
    assert "clocks change" in site.shop(*mailing, "2030-10-27 02:30", code=2).stderr


def test_a_key_is_given_by_name_and_matched_as_it_was_sent(site):
    actor = declare(priced, unique=True)
    site.configure(SHOP_ALLOWED_ACTORS=actor.actor_name)
    actor.send(1)
    with pytest.raises(shop.ShopError, match="by name: order_id"):
        actor.cancel(order=1)
    with pytest.raises(shop.ShopError, match="no unique"):
        work.cancel(key="a")
    assert [actor.cancel(order_id=each) for each in (2, Decimal(1))] == [0, 1]


def test_with_no_queue_a_job_is_kept_checkpoints_and_sends_its_on_failure(inline_site):
    counter = inline_site.make_counter()
    count_up.send(3)
    with pytest.raises(AssertionError):
        charge.send(4, "raise")
    sent = total.send(7)

    assert counter() == 3 and inline_site.keys("refund") == [4]
    assert shop.find_job(sent.message_id).result["sum"] == Decimal("9.90")
    assert not shop.cancel_job(sent.message_id) and remind.cancel(cart_id=1) == 0


def test_with_no_queue_and_no_tables_nothing_is_found_and_nothing_fails(inline_site):
    inline_site.configure(DATABASE_URL="sqlite:///absent.db")
    job_id = total.send(7).message_id
    assert shop.find_job(job_id) is None and not shop.cancel_job(job_id)
