"""`Shop`: the Flask extension, and the only wiring."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import click
from dramatiq import Middleware
from flask import Flask, request_started

from shop.admin.rights import Admin
from shop.errors import ConfigurationError
from shop.host import registry
from shop.host.middleware import checked_middleware
from shop.host.modules import is_within
from shop.host.other_sessions import overlook_what_is_left
from shop.host.runtime import EXTENSION, Runtime, add_hosted


class _Commands(click.Command):
    """`flask shop`, for Flask's test runner too. The commands are imported only when called."""

    def make_context(self, *arguments: Any, **options: Any) -> Any:
        return import_module("shop.cli").cli.make_context(*arguments, **options)


class Shop:
    """Binds the declared actors, tasks and listeners to an app, its database and its settings."""

    def __init__(
        self,
        app: Flask | None = None,
        *,
        engine: Any = None,
        modules: Sequence[str] | None = None,
        current_admin: Callable[[], Admin | None] | None = None,
        url_prefix: str = "/admin",
        middleware: Sequence[Middleware] = (),
    ) -> None:
        self._engine = engine
        self._modules = modules
        self._current_admin = current_admin
        self._url_prefix = url_prefix
        self._middleware = checked_middleware(middleware)
        if app is not None:
            self.init_app(app)

    def init_app(
        self,
        app: Flask,
        *,
        engine: Any = None,
        modules: Sequence[str] | None = None,
        current_admin: Callable[[], Admin | None] | None = None,
        url_prefix: str | None = None,
        middleware: Sequence[Middleware] | None = None,
    ) -> None:
        """What is given here wins over what the constructor was given. Nothing connects."""
        from shop.admin.mounting import mount

        if EXTENSION in app.extensions:
            raise ConfigurationError("This app has a Shop already. Make one for each app.")
        engine = self._engine if engine is None else engine
        modules = self._modules if modules is None else modules
        if modules is not None and (
            isinstance(modules, str) or not all(isinstance(name, str) for name in modules)
        ):
            raise ConfigurationError('modules= is a list of names, such as ["myshop.jobs"].')
        middleware = self._middleware if middleware is None else checked_middleware(middleware)
        runtime = Runtime(app, engine, modules, middleware)
        if hasattr(engine, "dialect") or "sqlalchemy" in app.extensions:
            # Now, so that the host's first connections are already watched for forks and locks.
            _ = runtime.database
        for entry in list(registry.actors.values()):
            if any(is_within(entry.python_module, each) for each in runtime.module_names):
                entry.value.arguments.check_hints()
        prefix = self._url_prefix if url_prefix is None else url_prefix
        mount(app, current_admin or self._current_admin, prefix)
        app.cli.add_command(_Commands("shop", help="Background jobs for a web shop."))
        request_started.connect(_when_a_request_begins, app)
        add_hosted(runtime)


def _when_a_request_begins(_app: Flask, **_: Any) -> None:
    overlook_what_is_left()
