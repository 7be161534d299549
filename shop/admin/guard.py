"""What every request of the back office goes through. It denies by default."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from flask import Response, abort, current_app, redirect, request, url_for
from werkzeug.exceptions import HTTPException

from shop.actors.transfers.files.archives import MAX_UPLOAD
from shop.admin.host_routes import BLUEPRINT, MOUNT
from shop.admin.language import COOKIE, _, chosen_language, in_page_words
from shop.admin.once import act_once, form_identity
from shop.admin.pages import ADMIN_KEY, render
from shop.admin.rights import Admin
from shop.admin.routes import may_use
from shop.errors import Refused, ShopError, summary_of
from shop.host.runtime import current_runtime

log = logging.getLogger("shop.admin")

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def call_view(view: Callable[..., Any], **values: Any) -> Any:
    if request.method == "POST":
        return act_once(form_identity(), partial(view, **values))
    return view(**values)


def the_admin() -> Admin:
    admin: Admin = request.environ[ADMIN_KEY]
    return admin


def audit(action: str, *facts: object) -> None:
    admin = the_admin()
    log.info(f"Administrator %r (id %r) {action}", admin.name, admin.id, *facts)


def back_to(endpoint: str, **values: Any) -> Any:
    return redirect(url_for(f"{BLUEPRINT}.{endpoint}", **values), 303)


def admit() -> Any:
    if request.endpoint == f"{BLUEPRINT}.static":
        return None
    mount = current_app.extensions[MOUNT]
    admin = mount.current_admin() if mount.current_admin else None
    if not isinstance(admin, Admin):
        if mount.has_login:
            return redirect(
                url_for(
                    "login",
                    next=_own_address() if request.method == "GET" else None,
                )
            )
        return _hosts_login() if mount.current_admin else abort(403)
    request.environ[ADMIN_KEY] = admin
    if not current_app.secret_key:
        raise ShopError("The back office needs a session. Set the app's SECRET_KEY.")
    if not may_use(admin, (request.endpoint or "").removeprefix(f"{BLUEPRINT}.")):
        abort(403)
    request.max_content_length = MAX_UPLOAD + 2**22
    request.max_form_memory_size = 2**23
    require_token()
    return None


def _own_address() -> str:
    return request.script_root + request.full_path.removesuffix("?")


def _hosts_login() -> Any:
    """Flask-Login's answer to an anonymous visitor, where the host has set one up."""
    from flask_login import current_user

    manager = getattr(current_app, "login_manager", None)
    has_a_page = manager and (manager.login_view or manager.unauthorized_callback)
    if not (manager and has_a_page) or current_user.is_authenticated:
        abort(403)
    return manager.unauthorized()


def require_token() -> None:
    from flask_wtf.csrf import validate_csrf
    from wtforms import ValidationError

    if request.method == "POST":
        try:
            validate_csrf(request.form.get("csrf_token"), time_limit=12 * 3600)
        except ValidationError:
            abort(400)


def protect(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    if request.endpoint != f"{BLUEPRINT}.static":
        response.headers["Cache-Control"] = (
            "private, no-cache" if response.cache_control.private else "no-store"
        )
    if "lang" in request.args and (code := chosen_language()):
        is_https = current_runtime().config.default_uri.startswith("https")
        response.set_cookie(
            COOKIE, code, 365 * 86400, secure=is_https, httponly=True, samesite="Lax"
        )
    return response


def explain_status(error: HTTPException) -> tuple[str, int]:
    texts = {
        400: _("This form has expired. Go back, reload the page and try again."),
        403: _("You do not have the right to see or do this."),
        404: _("There is nothing here, or not any more."),
        413: _("The file is larger than 100 MB. Split it, or compress it as a zip."),
    }
    status = error.code or 500
    return render("error.html", status=status, text=texts.get(status, error.name)), status


def explain_fault(error: Exception) -> tuple[str, int]:
    status = 400 if isinstance(error, Refused) else 503
    if status == 503:
        log.error("A page of the back office failed: %s", summary_of(error))
    is_ours = isinstance(error, ShopError) and ADMIN_KEY in request.environ
    text = in_page_words(str(error)) if is_ours else _("The database cannot be used right now.")
    return render("error.html", status=status, text=text), status
