"""The blueprint, and what every one of its requests goes through. It denies by default."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, TypeVar

from flask import Blueprint, Response, abort, current_app, redirect, request, url_for
from sqlalchemy.exc import DBAPIError
from werkzeug.exceptions import HTTPException

from shop.actors.transfers.files.archives import MAX_UPLOAD
from shop.admin.host_routes import BLUEPRINT, IS_SECOND, SECOND_PREFIX, HostRoutes
from shop.admin.language import COOKIE, _, chosen_language, in_page_words
from shop.admin.once import act_once, form_identity
from shop.admin.pages import ADMIN_KEY, MOUNT, render
from shop.admin.rights import Admin
from shop.errors import Refused, ShopError, summary_of
from shop.host.runtime import current_runtime

F = TypeVar("F", bound=Callable[..., Any])
log = logging.getLogger("shop.admin")

JOBS_RESOURCE, JOBS_PATH = "background-jobs", "/configuration/background-jobs"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}

blueprint = Blueprint(BLUEPRINT, __name__, static_folder="static", static_url_path="/shop-static")
# For each endpoint, whether an administrator may use it.
_rules: dict[str, Callable[[Admin], bool]] = {}


@dataclass(frozen=True)
class Mount:
    current_admin: Callable[[], Admin | None] | None
    host_routes: HostRoutes
    has_login: bool = False


def route(method: str, path: str, resource: str | None, *any_of: str) -> Callable[[F], F]:
    """With no resource, any right at all will do."""

    def declare(view: F) -> F:
        def allows(admin: Admin) -> bool:
            return (
                admin.may(resource, *any_of) if resource else admin.is_super or bool(admin.grants)
            )

        @wraps(view)
        def once(**values: Any) -> Any:
            return act_once(form_identity(), partial(view, **values))

        _rules[f"{blueprint.name}.{view.__name__}"] = allows
        for prefix in ("", SECOND_PREFIX):
            blueprint.add_url_rule(
                prefix + path,
                view_func=once if method == "POST" else view,
                methods=[method],
                defaults={IS_SECOND: bool(prefix)},
            )
        return view

    return declare


def the_admin() -> Admin:
    admin: Admin = request.environ[ADMIN_KEY]
    return admin


def audit(action: str, *facts: object) -> None:
    admin = the_admin()
    log.info(f"Administrator %r (id %r) {action}", admin.name, admin.id, *facts)


def back_to(endpoint: str, **values: Any) -> Any:
    return redirect(url_for(f"{blueprint.name}.{endpoint}", **values), 303)


@blueprint.url_defaults
def _choose_path(endpoint: str, values: dict[str, Any]) -> None:
    if endpoint in _rules:
        values[IS_SECOND] = current_app.extensions[MOUNT].host_routes.claims_a_page


@blueprint.url_value_preprocessor
def _drop_path_choice(_endpoint: str | None, values: dict[str, Any] | None) -> None:
    (values or {}).pop(IS_SECOND, None)


@blueprint.before_request
def _admit() -> Any:
    if request.endpoint == f"{blueprint.name}.static":
        return None
    mount: Mount = current_app.extensions[MOUNT]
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
    if not _rules.get(request.endpoint or "", lambda _admin: False)(admin):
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


@blueprint.after_request
def protect(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    if request.endpoint != f"{blueprint.name}.static":
        response.headers["Cache-Control"] = (
            "private, no-cache" if response.cache_control.private else "no-store"
        )
    if "lang" in request.args and (code := chosen_language()):
        is_https = current_runtime().config.default_uri.startswith("https")
        response.set_cookie(
            COOKIE, code, 365 * 86400, secure=is_https, httponly=True, samesite="Lax"
        )
    return response


@blueprint.errorhandler(HTTPException)
def explain_status(error: HTTPException) -> tuple[str, int]:
    texts = {
        400: _("This form has expired. Go back, reload the page and try again."),
        403: _("You do not have the right to see or do this."),
        404: _("There is nothing here, or not any more."),
        413: _("The file is larger than 100 MB. Split it, or compress it as a zip."),
    }
    status = error.code or 500
    return render("error.html", status=status, text=texts.get(status, error.name)), status


@blueprint.errorhandler(ShopError)
@blueprint.errorhandler(DBAPIError)
def explain_fault(error: Exception) -> tuple[str, int]:
    status = 400 if isinstance(error, Refused) else 503
    if status == 503:
        log.error("A page of the back office failed: %s", summary_of(error))
    is_ours = isinstance(error, ShopError) and ADMIN_KEY in request.environ
    text = in_page_words(str(error)) if is_ours else _("The database cannot be used right now.")
    return render("error.html", status=status, text=text), status
