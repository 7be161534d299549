"""Putting the back office and the unsubscribe page in an app. Their code is loaded when used."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from flask import Blueprint, Flask, current_app, request, request_started
from sqlalchemy.exc import DBAPIError
from werkzeug.exceptions import HTTPException
from werkzeug.utils import import_string

from shop.actors.mailings.unsubscribing import unsubscribe_path
from shop.admin.host_routes import BLUEPRINT, IS_SECOND, MOUNT, SECOND_PREFIX, HostRoutes
from shop.admin.rights import Admin
from shop.admin.routes import ROUTES
from shop.errors import ShopError
from shop.host.runtime import EXTENSION

_UNSUBSCRIBE = "shop_unsubscribe"


@dataclass(frozen=True)
class Mount:
    current_admin: Callable[[], Admin | None] | None
    host_routes: HostRoutes
    has_login: bool = False


def mount(
    app: Flask,
    current_admin: Callable[[], Admin | None] | None,
    url_prefix: str,
    has_login: bool = False,
) -> None:
    prefix = f"/{url_prefix.strip('/')}".rstrip("/")
    host_routes = HostRoutes(app, prefix)
    app.extensions[MOUNT] = Mount(current_admin, host_routes, has_login)
    app.register_blueprint(_blueprint(), url_prefix=prefix)
    request_started.connect(host_routes.pass_request_on, app)
    path = f"{unsubscribe_path(app.extensions[EXTENSION].config)}/<token>"
    app.add_url_rule(path, _UNSUBSCRIBE, _unsubscribe, methods=["GET", "POST"])
    request_started.connect(_exempt_from_csrf, app)


def _call(name: str, *arguments: Any, **values: Any) -> Any:
    return import_string(f"shop.admin.{name}")(*arguments, **values)


def _view_named(name: str) -> Callable[..., Any]:
    def view(**values: Any) -> Any:
        return _call("guard:call_view", partial(_call, name), **values)

    return view


def _blueprint() -> Blueprint:
    blueprint = Blueprint(BLUEPRINT, __name__, "static", "/shop-static")
    for (file, _resource), routes in ROUTES.items():
        for name, (method, path, _rights) in routes.items():
            view = _view_named(f"{file}:{name}")
            for prefix in ("", SECOND_PREFIX):
                defaults = {IS_SECOND: bool(prefix)}
                blueprint.add_url_rule(
                    prefix + path, name, view, methods=[method], defaults=defaults
                )
    blueprint.url_defaults(_choose_path)
    blueprint.url_value_preprocessor(_drop_path_choice)
    blueprint.before_request(partial(_call, "guard:admit"))
    blueprint.after_request(partial(_call, "guard:protect"))
    blueprint.register_error_handler(HTTPException, partial(_call, "guard:explain_status"))
    for fault in (ShopError, DBAPIError):
        blueprint.register_error_handler(fault, partial(_call, "guard:explain_fault"))
    return blueprint


def _choose_path(endpoint: str, values: dict[str, Any]) -> None:
    if endpoint != f"{BLUEPRINT}.static":
        values[IS_SECOND] = current_app.extensions[MOUNT].host_routes.claims_a_page


def _drop_path_choice(_endpoint: str | None, values: dict[str, Any] | None) -> None:
    (values or {}).pop(IS_SECOND, None)


def _unsubscribe(token: str) -> Any:
    return _call("unsubscribe_view:unsubscribe", token)


def _exempt_from_csrf(app: Flask, **_details: Any) -> None:
    """A mail provider's one-click POST has no token. The host may add Flask-WTF after us."""
    if request.endpoint == _UNSUBSCRIBE and "csrf" in app.extensions:
        app.extensions["csrf"].exempt(_unsubscribe)
