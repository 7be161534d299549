from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shop.limits.spelling import spelling_of

PARIS = timezone(timedelta(hours=2))


@dataclass
class Line:
    amount: Decimal


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (Decimal("10.5"), Decimal("10.50")),
        (Decimal("1E+2"), 100),
        (Decimal("-0.00"), 0.0),
        (Decimal("1E+999999999"), Decimal("10E+999999998")),
        (datetime(2030, 5, 6, 9, tzinfo=PARIS), datetime(2030, 5, 6, 7, tzinfo=UTC)),
        (datetime.min.replace(tzinfo=PARIS), datetime.min.replace(tzinfo=PARIS)),
        (time(9, tzinfo=PARIS), time(7, tzinfo=UTC)),
        ({"a": 1, "b": [2.0]}, {"b": [2], "a": 1}),
        ({Decimal("2.0"), Decimal(10)}, {Decimal("10.0"), Decimal(2)}),
        (Line(Decimal("1.0")), Line(Decimal(1))),
    ],
)
def test_equal_values_are_spelt_alike(first, second):
    assert first == second and spelling_of(first) == spelling_of(second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (10**40, 10**40 + 1),
        (1, "1"),
        (1, -1),
        (10, 1),
        (datetime(2030, 5, 6), datetime(2030, 5, 6, tzinfo=UTC)),
        (date(2030, 5, 6), datetime(2030, 5, 6)),
        ([1, 2], [2, 1]),
        ({"a": 1}, [["a", 1]]),
    ],
)
def test_other_values_are_spelt_otherwise(first, second):
    assert spelling_of(first) != spelling_of(second)


numbers = st.integers(-20, 20) | st.decimals(-20, 20, places=1) | st.floats(-20, 20, width=16)


@given(numbers, numbers)
def test_two_numbers_are_spelt_alike_only_if_they_are_equal(first, second):
    assert (spelling_of(first) == spelling_of(second)) == (first == second)
