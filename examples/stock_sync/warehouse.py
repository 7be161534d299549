"""The warehouse's API, and which of its answers are worth another attempt."""

from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from email.utils import parsedate_to_datetime
from urllib.parse import quote

import httpx

import shop


class WarehouseRefused(shop.UnrecoverableError, shop.UserFacingError):
    pass


def put_quantity(ref: str, quantity: Decimal) -> None:
    """The absolute quantity, so that sending it twice does no harm."""
    url = shop.setting("stock_sync_url", "")
    if not url:
        raise WarehouseRefused("The warehouse has no URL. Set stock_sync_url, then replay.")
    token = shop.setting("stock_sync_token", "")
    response = httpx.put(
        f"{url.rstrip('/')}/stock/{quote(ref, safe='')}",
        json={"quantity": float(quantity)},
        headers={"Authorization": f"Bearer {token}"} if token else {},
        timeout=10,
    )
    if response.is_success:
        return
    answer = f"The warehouse answered {response.status_code}."
    if response.status_code != 429 and not response.is_server_error:
        raise WarehouseRefused(answer)
    if (seconds := _seconds_in(response.headers.get("Retry-After", ""))) is not None:
        raise shop.RetryLater(seconds) from shop.UserFacingError(answer)
    raise shop.UserFacingError(answer)


def _seconds_in(retry_after: str) -> float | None:
    if retry_after.isdecimal():
        return int(retry_after)
    with suppress(ValueError, TypeError):
        return (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    return None
