import dataclasses
import datetime as dt
import enum
from decimal import Decimal
from uuid import UUID

import dramatiq
import pytest
from marshmallow import Schema, fields

import shop
from shop.catalog import Product
from tests.support.jobs import work
from tests.support.site import ROOT

received = []


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Line:
    price: Decimal
    day: dt.date | None = None


@shop.actor
def typed(lines: list[Line], by_id: dict[int, Colour], key: UUID, at: dt.datetime, count: int = 1):
    received.append((lines, by_id, key, at, count))


@shop.actor
def untyped(value):
    received.append(value)


class Payment(Schema):
    amount = fields.Decimal(required=True)


@shop.actor(schema=Payment)
def with_schema(amount):
    received.append(amount)


@pytest.fixture(autouse=True)
def _forget():
    received.clear()


def test_without_a_queue_a_job_runs_at_once_and_needs_no_table(tmp_path):
    arguments = ([Line(Decimal("0.10"), dt.date(2026, 1, 2))], {7: Colour.RED}, UUID(int=5))
    at = dt.datetime(2026, 1, 2, 3, 4, tzinfo=dt.UTC)
    typed.send_with_options(args=arguments, kwargs={"at": at}, delay=dt.timedelta(seconds=9))
    with_schema.send(Decimal("1.10"))

    assert received == [(*arguments, at, 1), Decimal("1.10")]
    assert isinstance(typed, dramatiq.Actor)
    assert list(tmp_path.iterdir()) == []


def test_without_a_queue_the_caller_gets_the_exception_and_nothing_is_kept(inline_site):
    with pytest.raises(ValueError, match="boom"):
        work.send("once", "fail", "boom")
    assert inline_site.keys() == ["once"] and inline_site.failed() == []


def nested(depth):
    return [nested(depth - 1)] if depth else 1


@pytest.mark.parametrize(
    ("send", "cause"),
    [
        (lambda: work.send(1), "must be str"),
        (lambda: work.send(), "cannot take these arguments"),
        (lambda: typed.send([], {}, UUID(int=1), dt.datetime.now(), 1.9), "must be int"),
        (lambda: untyped.send(Product()), "pass its id"),
        (lambda: untyped.send(float("nan")), "finite"),
        (lambda: untyped.send(nested(33)), "32 levels"),
        (lambda: untyped.send("x" * 2**24), "15 MB"),
        (lambda: work.send_with_options(args=("a",), on_success=work), "callbacks"),
        (lambda: work.message("a") | work.message("b"), "pipeline"),
        (lambda: work.send_many(["abc"]), "tuple of arguments"),
    ],
)
def test_a_job_that_does_not_fit_is_refused_with_its_cause(send, cause):
    with pytest.raises(shop.ShopError, match=cause):
        send()
    assert received == []


def test_thirty_two_levels_are_accepted():
    untyped.send(nested(32))
    assert received == [nested(32)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"time_limit": 30}, "milliseconds"),
        ({"queue_name": "heavy"}, "reserved"),
        ({"max_retries": 3}, "No actor option"),
        ({"describe": "{missing}"}, "No parameter"),
        ({"unique": ["missing"]}, "No parameter"),
        ({"rate_limit": "fast"}, "5/second"),
        ({"concurrency": 0}, "1 or more"),
    ],
)
def test_a_wrong_option_is_refused_where_it_is_declared(options, cause):
    with pytest.raises(shop.ShopError, match=cause):
        shop.actor(**options)(lambda key: None)


def test_a_queue_takes_only_the_actors_of_modules_or_those_allowed_by_name(site):
    with pytest.raises(shop.ShopError, match="SHOP_MODULES"):
        untyped.send(1)
    assert site.stats()["waiting"] == 0

    site.configure(SHOP_ALLOWED_ACTORS=untyped.actor_name)
    untyped.send(1)
    assert site.stats()["waiting"] == 1


def test_mypy_checks_the_arguments_of_send(site):
    site.file(
        "user.py",
        "import shop\n\n@shop.actor\ndef job(n: int) -> None: ...\n\njob.send(1)\njob.send('1')\n",
    )

    report = site.python(
        "-m", "mypy", "--follow-imports=silent", f"--cache-dir={ROOT}/.mypy_cache/user", "user.py"
    ).finish(1)
    assert "user.py:7: error" in report and "user.py:6" not in report
