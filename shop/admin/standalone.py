"""`shop serve`: the back office in an app of its own, with a login."""

import logging
import os
import re
import secrets
import signal
import sys
from contextlib import suppress
from datetime import timedelta
from ipaddress import ip_address
from tempfile import NamedTemporaryFile
from typing import Any
from urllib.parse import urlsplit

from flask import Flask, redirect, request, session, url_for
from flask_babel import Babel
from flask_login import LoginManager, UserMixin, current_user, login_user
from sqlalchemy.exc import DBAPIError
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from shop.actors.transfers.files.archives import MAX_UPLOAD
from shop.admin import accounts, guard, throttle
from shop.admin.language import _, preferred_language
from shop.admin.mounting import mount
from shop.admin.pages import render
from shop.admin.rights import Admin
from shop.errors import ConfigurationError, ShopError
from shop.host.runtime import EXTENSION, Runtime, current_runtime

log = logging.getLogger("shop.admin")

_THROTTLE_SECONDS = 300
_SESSION_ID, _SESSION_HOURS = "shop_session", 12


class _User(UserMixin):  # type: ignore[misc]
    def __init__(self, admin: Admin) -> None:
        self.admin = admin
        self.id = admin.id


def make_app(runtime: Runtime) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.extensions[EXTENSION] = runtime
    app.config.update(
        SECRET_KEY=runtime.config.get("SECRET_KEY") or _kept_secret(runtime),
        SESSION_COOKIE_NAME="shop_admin",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_COOKIE_SECURE=runtime.config.default_uri.startswith("https"),
        PERMANENT_SESSION_LIFETIME=timedelta(hours=_SESSION_HOURS),
        MAX_CONTENT_LENGTH=2**16,
    )
    Babel(app, locale_selector=lambda: "fr" if preferred_language() == "fr" else "en")
    LoginManager(app).user_loader(_load_user)
    mount(app, lambda: getattr(current_user, "admin", None), "/admin", has_login=True)
    app.add_url_rule("/", "root", lambda: redirect(url_for("shop_admin.home")))
    app.add_url_rule("/admin/login", view_func=login, methods=["GET", "POST"])
    app.add_url_rule("/admin/logout", view_func=logout, methods=["POST"])
    app.add_url_rule("/healthz", view_func=healthz)
    app.after_request(guard.protect)
    app.register_error_handler(HTTPException, guard.explain_status)
    for fault in (ShopError, DBAPIError):
        app.register_error_handler(fault, guard.explain_fault)
    return app


def serve_forever(runtime: Runtime, host: str, port: int) -> None:
    app = make_app(runtime)
    prefix = urlsplit(runtime.config.default_uri).path
    server = create_server(
        app,
        host=host,
        port=port,
        threads=8,
        url_prefix=prefix,
        max_request_body_size=2 * MAX_UPLOAD,
        **_proxy_options(runtime, host),
    )
    signal.signal(signal.SIGTERM, lambda *_details: sys.exit(0))
    log.info(
        "The back office is at http://%s:%s%s/admin/",
        host,
        getattr(server, "effective_port", port),
        prefix,
    )
    server.run()


def _proxy_options(runtime: Runtime, host: str) -> dict[str, Any]:
    """Without them all visitors have the proxy's address, and share one limit on logins."""
    address = runtime.config.get("SHOP_TRUSTED_PROXY") or ("::1" if ":" in host else "127.0.0.1")
    try:
        trusted = address if address == "*" else str(ip_address(address.strip("[]")))
    except ValueError:
        raise ConfigurationError(
            f'SHOP_TRUSTED_PROXY is "{address}". Give the proxy\'s IP address, such as 127.0.0.1.'
        ) from None
    return {"trusted_proxy": trusted, "trusted_proxy_headers": "x-forwarded-for x-forwarded-proto"}


def _kept_secret(runtime: Runtime) -> str:
    file = runtime.config.data_folder / "secret-key"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        # Linked into place when whole, so that two servers that start together agree.
        with NamedTemporaryFile("w", dir=file.parent) as draft, suppress(FileExistsError):
            draft.write(secrets.token_hex(32))
            draft.flush()
            os.link(draft.name, file)
    return file.read_text()


def _load_user(account_id: str) -> _User | None:
    if not accounts.is_open(current_runtime(), session.get(_SESSION_ID, "")):
        return None
    admin = accounts.account_by_id(current_runtime(), int(account_id))
    return _User(admin) if admin else None


def login() -> Any:
    if request.method != "POST":
        return render("login.html", problem=None)
    guard.require_token()
    runtime = current_runtime()
    name, address = request.form.get("username", "").strip(), request.remote_addr
    # Counted before the password is looked at, so that parallel guesses count too.
    limits = {f"login {name} from {address}": 5, f"login {name}": 50, f"login from {address}": 100}
    if not all(
        throttle.admit(runtime.database, key, most, _THROTTLE_SECONDS)
        for key, most in limits.items()
    ):
        return render("login.html", problem=_("Too many attempts. Try again in five minutes.")), 429
    admin = accounts.authenticate(runtime, name, request.form.get("password", ""))
    if admin is None:
        log.warning("A login from %s was refused.", address)
        return render("login.html", problem=_("The name or the password is wrong.")), 401
    for key in list(limits)[:2]:
        throttle.reset(runtime.database, key)
    session.clear()
    session[_SESSION_ID] = accounts.open_session(runtime, _SESSION_HOURS * 3600)
    login_user(_User(admin))
    log.info("Administrator %r (id %r) logged in.", admin.name, admin.id)
    wanted = request.args.get("next", "")
    is_ours = re.fullmatch(r"(/[\w-]+)+/?(\?[!-~]*)?", wanted, re.ASCII)
    return redirect(wanted if is_ours else url_for("shop_admin.home"))


def logout() -> Any:
    guard.require_token()
    accounts.close_session(current_runtime(), session.get(_SESSION_ID, ""))
    session.clear()
    return redirect(url_for("login"))


def healthz() -> tuple[dict[str, str], int]:
    try:
        current_runtime().database.clock()
    except (ShopError, DBAPIError):
        return {"status": "unavailable"}, 503
    return {"status": "ok"}, 200
