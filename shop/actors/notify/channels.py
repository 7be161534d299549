"""Apprise, for notifications and for alerts. Its URLs hold tokens, and are never quoted."""

import logging
import re
from collections.abc import Sequence
from importlib.util import find_spec
from urllib.parse import quote

from shop.config import Config
from shop.errors import Refused, missing_extra
from shop.host import sentry


def checked_urls(config: Config, variable: str, to: str | None = None) -> list[str]:
    if not find_spec("apprise"):
        raise Refused(str(missing_extra(variable, "notify")))
    from apprise import Apprise

    # It would log a URL that it cannot parse.
    logging.getLogger("apprise").setLevel(logging.CRITICAL + 1)
    urls = re.split(r"[\s,]+(?=[a-z0-9]+://)", config.get(variable))
    targeted = urls if to is None else [_with_target(url, to) for url in urls]
    if not all(services := [Apprise.instantiate(url) for url in targeted]):
        raise Refused(f"{variable} is not a URL that Apprise knows, such as slack://token/channel.")
    # Apprise drops a target that it cannot read. With none left, Twilio would text the sender.
    for url, service in zip(urls, services, strict=True) if to is not None else ():
        before, after = (_targets_of(each) for each in (Apprise.instantiate(url), service))
        digits = re.sub(r"\D", "", to or "")
        is_listed = any(each in (to, digits, f"+{digits}") for each in after)
        if hasattr(service, "targets") and len(after) <= len(before) and not is_listed:
            raise Refused(
                f"{variable}: `to` is no target that its service takes. "
                "Write a phone number in full, with its country code."
            )
    return targeted


def _with_target(url: str, to: str) -> str:
    """A second `to=` would replace the first."""
    if found := re.search(r"[?&]to=[^&]*", url):
        return f"{found.string[: found.end()]},{quote(to, safe='')}{url[found.end() :]}"
    return f"{url}{'&' if '?' in url else '?'}to={quote(to, safe='')}"


def _targets_of(service: object) -> list[object]:
    return list(getattr(service, "targets", None) or ())


def post(urls: Sequence[str], text: str, title: str = "") -> bool:
    from apprise import Apprise, NotifyFormat

    with sentry.unseen():
        # Named as text, so that a service that takes HTML gets it escaped.
        return bool(Apprise(list(urls)).notify(text, title, body_format=NotifyFormat.TEXT))
