"""Apprise, for notifications and for alerts. Its URLs hold tokens, and are never quoted."""

import logging
import re
from collections.abc import Sequence
from importlib.util import find_spec
from urllib.parse import quote

from shop.config import Config
from shop.errors import Refused, missing_extra


def checked_urls(config: Config, variable: str, to: str | None = None) -> list[str]:
    if not find_spec("apprise"):
        raise Refused(str(missing_extra(variable, "notify")))
    from apprise import Apprise

    # It would log a URL that it cannot parse.
    logging.getLogger("apprise").setLevel(logging.CRITICAL + 1)
    urls = re.split(r"[\s,]+(?=[a-z0-9]+://)", config.get(variable))
    if to is not None:
        urls = [f"{url}{'&' if '?' in url else '?'}to={quote(to, safe='')}" for url in urls]
    if not all(Apprise.instantiate(url) for url in urls):
        raise Refused(f"{variable} is not a URL that Apprise knows, such as slack://token/channel.")
    return urls


def post(urls: Sequence[str], text: str, title: str = "") -> bool:
    from apprise import Apprise, NotifyFormat

    # Named as text, so that a service that takes HTML gets it escaped.
    return bool(Apprise(list(urls)).notify(body=text, title=title, body_format=NotifyFormat.TEXT))
