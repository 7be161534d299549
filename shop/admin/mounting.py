"""Putting the back office in an app."""

from collections.abc import Callable

from flask import Flask, request_started

from shop.admin import (  # noqa: F401 (they declare their routes)
    job_views,
    mailing_views,
    overview_views,
    people_views,
    settings_views,
)
from shop.admin.guard import Mount, blueprint
from shop.admin.host_routes import HostRoutes
from shop.admin.pages import MOUNT
from shop.admin.rights import Admin
from shop.admin.unsubscribe_view import serve_unsubscribe_page
from shop.host.runtime import EXTENSION


def mount(
    app: Flask,
    current_admin: Callable[[], Admin | None] | None,
    url_prefix: str,
    has_login: bool = False,
) -> None:
    prefix = f"/{url_prefix.strip('/')}".rstrip("/")
    host_routes = HostRoutes(app, prefix)
    app.extensions[MOUNT] = Mount(current_admin, host_routes, has_login)
    app.register_blueprint(blueprint, url_prefix=prefix)
    serve_unsubscribe_page(app, app.extensions[EXTENSION].config)
    request_started.connect(host_routes.pass_request_on, app)
