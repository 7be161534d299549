from collections.abc import Iterable
from decimal import Decimal
from typing import NotRequired, TypedDict

import pytest

import shop


class Line(TypedDict):
    price: Decimal
    note: NotRequired[str]


@shop.actor
def total(lines: Iterable[Line]):
    received.append(lines)


received = []


def test_a_typed_dict_and_an_iterable_arrive_with_their_types():
    total.send({"price": Decimal(each)} for each in "12")
    assert received.pop() == [{"price": Decimal(1)}, {"price": Decimal(2)}]


@pytest.mark.parametrize("lines", ["text", [{}], [{"price": Decimal(1), "other": 1}]])
def test_what_does_not_fit_them_is_refused(lines):
    with pytest.raises(shop.ShopError, match='"lines"'):
        total.send(lines)


def test_a_hint_that_no_job_can_carry_is_refused_when_its_actor_is_bound(site):
    site.declare("""
        @shop.actor
        def upload(file: Path):
            pass
    """)
    bind = "import flask, shop, host; shop.Shop(flask.Flask('app'), modules=['host'])"
    for process in (site.warm_python("-c", bind), site.worker("--until-empty")):
        assert 'The argument "file" of host.upload' in process.finish(1)


def test_flask_shop_works_under_flasks_test_runner(site):
    result = site.app.test_cli_runner().invoke(args=["shop", "stats"])
    assert result.exit_code == 0 and "async" in result.output


@pytest.mark.parametrize(
    "options", [{"priority": 1}, {"expires": 60}, {"retry_on": int}, {"retry_on": "OSError"}]
)
def test_a_wrong_priority_expiry_or_cause_is_refused_by_its_name(options):
    with pytest.raises(shop.ShopError, match=next(iter(options))):
        shop.actor(lambda: None, actor_name="wrong", **options)
