import pytest

import shop
from shop.actors.notify.channels import checked_urls
from shop.config import Config

TWILIO = f"twilio://AC{'a' * 32}:{'b' * 32}@+15550000001"


def urls_for(url, to):
    return checked_urls(Config({"CHANNEL": url}), "CHANNEL", to)


@pytest.mark.parametrize("url", [TWILIO, f"{TWILIO}/+15550000009"])
@pytest.mark.parametrize("to", ["", "n/a", "555-0002"])
def test_a_text_for_an_invalid_number_goes_to_nobody(url, to):
    with pytest.raises(shop.ShopError, match="no target"):
        urls_for(url, to)


def test_a_target_is_added_to_those_of_the_channel():
    url = f"{TWILIO}?to=%2B15550000009"
    assert urls_for(url, "+15550000002") == [f"{url},%2B15550000002"]
    assert urls_for(url, "+15550000009") and urls_for(TWILIO, "+15550000002")
