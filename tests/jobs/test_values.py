import enum
import sys
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

import shop
from shop.jobs.values import dump_value, load_value

Colour = enum.Enum("Colour", "red blue")


@dataclass(frozen=True)
class Page:
    last: object


hashable = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.text(), st.binary(), st.uuids()),
    *(st.dates(), st.times(), st.datetimes(), st.timedeltas(), st.sampled_from(Colour)),
    st.floats(allow_nan=False, allow_infinity=False),
    st.decimals(allow_nan=False, allow_infinity=False),
)
values = st.recursive(
    hashable | st.sets(hashable) | st.frozensets(hashable),
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner)
        | st.builds(Page, inner)
        | st.dictionaries(hashable, inner)
    ),
    max_leaves=6,
)


@given(values)
def test_a_value_comes_back_equal_and_of_its_type(value):
    again = load_value(dump_value(value, "cursor"))
    assert again == value and type(again) is type(value)


@pytest.mark.parametrize(
    ("value", "cause"),
    [([object()], "holds a object"), (float("nan"), "not finite"), ("x" * 2**20, "over 1 MB")],
    ids=["object", "nan", "large"],
)
def test_what_cannot_be_stored_is_refused_with_its_cause(value, cause):
    with pytest.raises(shop.ShopError, match=cause):
        dump_value(value, "result")


def test_a_class_that_this_process_lacks_is_not_imported():
    assert load_value('{"dataclass":["this:Page",{"dict":[["last",1]]}]}') == {"last": 1}
    assert "this" not in sys.modules
