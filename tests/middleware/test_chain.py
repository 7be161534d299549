"""The loop that calls the middleware, with stand-ins for them."""

from contextlib import nullcontext
from contextvars import Context
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from shop.brokers.claims import Claim
from shop.errors import CutShort
from shop.jobs.delivery import Delivery
from shop.jobs.outcomes import RELEASED, SUCCESS
from shop.middleware import chain


class Noting:
    def __init__(self, name, notes, before=None, after=None):
        self.name, self.notes, self.before, self.after = name, notes, before, after

    def before_process_message(self, broker, message):
        self.notes.append(f"in {self.name}")
        if self.before is SUCCESS:
            message.decision = SUCCESS
        elif self.before:
            raise self.before

    def after_process_message(self, broker, message, *, result=None, exception=None):
        self.notes.append(f"out {self.name} {type(exception).__name__ if exception else result}")
        if self.after:
            raise self.after


@pytest.mark.parametrize(
    ("middle", "raised", "expected"),
    [
        ({}, None, "in a, in b, in c, actor, out c 7, out b 7, out a 7"),
        ({"before": SUCCESS}, None, "in a, in b, out b None, out a None"),
        ({"before": KeyError}, KeyError, "in a, in b, out b KeyError, out a KeyError"),
        ({"after": OSError}, OSError, "in a, in b, in c, actor, out c 7, out b 7, out a OSError"),
        (
            {"before": KeyError, "after": OSError},
            OSError,
            "in a, in b, out b KeyError, out a OSError",
        ),
        (
            {"before": KeyError, "after": CutShort},
            CutShort,
            "in a, in b, out b KeyError, out a CutShort",
        ),
    ],
)
def test_each_middleware_that_was_entered_is_left_once(monkeypatch, middle, raised, expected):
    notes, calling = [], chain.Chain(Mock(), None)
    calling.middleware = [Noting("a", notes), Noting("b", notes, **middle), Noting("c", notes)]
    monkeypatch.setattr(chain, "_call_actor", lambda _: notes.append("actor") or 7)
    delivery = Delivery(Claim(b"", 1), Mock(), scope=SimpleNamespace(context=Context()))

    with pytest.raises(raised) if raised else nullcontext():
        calling.run(delivery)

    assert ", ".join(notes) == expected
    assert (delivery.decision is RELEASED) == (raised is CutShort)
