from datetime import timedelta

import pytest

import shop
from tests.support.jobs import work
from tests.support.steered import webhook


def test_a_delay_of_over_a_minute_is_refused(inline_site):
    work.send_with_options(args=("soon",), delay=timedelta(minutes=1))
    with pytest.raises(shop.ShopError, match="MESSENGER_TRANSPORT_DSN"):
        work.send_with_options(args=("later",), delay=timedelta(seconds=61))
    with pytest.raises(shop.ShopError, match="over a minute"):
        work.send_many([("later",)], delay=timedelta(hours=4))
    assert inline_site.keys() == ["soon"]


def test_unique_for_drops_a_repeat_unless_the_first_failed(inline_site):
    with pytest.raises(ConnectionError):
        webhook.send("evt_1", "fail")
    webhook.send("evt_1")
    repeat = shop.find_job(webhook.send("evt_1").message_id)
    assert inline_site.keys() == ["evt_1"] * 2 and repeat.state == "cancelled"
