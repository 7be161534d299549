"""The page of a mailing's unsubscribe link. It needs no login, session or token of a form."""

from email.utils import parseaddr
from typing import Any
from urllib.parse import urlsplit

from flask import request

from shop.actors.mail.settings import default_sender
from shop.actors.mail.suppression import UNSUBSCRIBED, suppress_keys
from shop.actors.mailings.unsubscribing import key_in
from shop.admin.pages import render
from shop.host.runtime import current_runtime

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Robots-Tag": "noindex",
}


def _name_of_the_shop() -> str:
    runtime = current_runtime()
    return parseaddr(default_sender(runtime))[0] or urlsplit(runtime.config.default_uri).netloc


def unsubscribe(token: str) -> Any:
    key = key_in(current_runtime(), token)
    # Scanners follow every link in a mail, so a GET only asks.
    if is_done := bool(key) and request.method == "POST":
        suppress_keys([key or ""], UNSUBSCRIBED)
    return (
        render("unsubscribe.html", is_valid=bool(key), is_done=is_done, name=_name_of_the_shop()),
        200 if key else 404,
        _HEADERS,
    )
