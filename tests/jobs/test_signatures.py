import inspect
import sys

import pytest

import shop
from shop.brokers import codec
from shop.errors import Unreadable
from shop.jobs.arguments import Arguments
from tests.support.ledger import note


def delivered(before, after, *args, **kwargs):
    """What `after` is called with, for a job that was sent to `before`."""
    old, new = Arguments(before, "old", None), Arguments(after, "new", None)
    sent = codec.Envelope("q", "a", *old.dump(args, kwargs), "id", {}, 1, old.stored_names)
    stored = new.as_declared_now(codec.decode(codec.encode(sent)))
    args, kwargs = new.load(stored.args, stored.kwargs)
    return inspect.signature(after).bind(*args, **kwargs).arguments


def refund(order_id, cents): ...


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (lambda cents, order_id: 0, {"order_id": 7, "cents": 500}),
        (lambda order_pk, cents: 0, {"order_pk": 7, "cents": 500}),
        (lambda order_id, note="", cents=0: 0, {"order_id": 7, "cents": 500}),
        (lambda cents, /, *, order_id: 0, {"order_id": 7, "cents": 500}),
        (lambda tenant_id, order_id, cents=None: 0, None),
        (lambda tenant_id, order_id: 0, None),
        (lambda cents, amount: 0, None),
        (lambda tenant_id, order_pk, cents=None: 0, None),
        (lambda order_id: 0, None),
    ],
)
def test_a_value_goes_to_the_parameter_that_it_was_sent_for_or_to_none(after, expected, by_name):
    args, kwargs = ((), {"order_id": 7, "cents": 500}) if by_name else ((7, 500), {})
    if expected:
        assert delivered(refund, after, *args, **kwargs) == expected
    else:
        with pytest.raises(Unreadable, match="no longer fit"):
            delivered(refund, after, *args, **kwargs)


def test_the_rest_of_the_arguments_fill_no_new_parameter():
    def before(first, *others): ...

    found = delivered(before, lambda first, *ids, note="": 0, 1, 2, 3)
    assert found == {"first": 1, "ids": (2, 3)}
    with pytest.raises(Unreadable):
        delivered(before, lambda first, second=0, *others: 0, 1, 2, 3)


def test_a_rename_does_not_overwrite_a_value_that_was_sent_under_the_new_name():
    with pytest.raises(Unreadable):
        delivered(lambda a, **more: 0, lambda b, **more: 0, 1, b=2)


def test_a_job_that_carries_no_names_binds_by_position():
    arguments = Arguments(lambda cents, order_id: 0, "new", None)
    stored = codec.Envelope("q", "a", [7, 500], {}, "id", {}, 1)

    assert arguments.as_declared_now(stored).args == [7, 500]


def test_an_actor_with_any_number_of_arguments_runs(inline_site):
    @shop.actor
    def star(*ids: int, **labels: str):
        note("start", [ids, labels])

    star.send(1, 2, colour="red")

    assert inline_site.keys() == [[[1, 2], {"colour": "red"}]]


def test_a_hint_may_name_a_class_further_down_and_the_results_one_that_is_not_imported(inline_site):
    quote = "" if sys.version_info >= (3, 14) else '"'
    inline_site.declare(f"""
        from dataclasses import dataclass
        @shop.actor
        def ship(line: {quote}Line{quote}) -> {quote}Order{quote}:
            note("start", line.count)

        @dataclass
        class Line:
            count: int
    """)
    inline_site.run("ship.send(Line(3))")
    assert inline_site.keys() == [3]
