"""Putting the back office in an app."""

from collections.abc import Callable

from flask import Flask

from shop.admin import jobs_views, mailing_views, settings_views, transfer_views  # noqa: F401
from shop.admin.guard import Mount, blueprint
from shop.admin.pages import MOUNT
from shop.admin.rights import Admin


def mount(
    app: Flask,
    current_admin: Callable[[], Admin | None] | None,
    url_prefix: str,
    has_login: bool = False,
) -> None:
    app.extensions[MOUNT] = Mount(current_admin, has_login)
    app.register_blueprint(blueprint, url_prefix=f"/{url_prefix.strip('/')}".rstrip("/"))
