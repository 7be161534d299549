"""One shop as a process sees it: settings, databases, queues, modules and Flask app."""

import gc
import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakSet

from dramatiq import Middleware
from flask import Flask, current_app, has_app_context
from sqlalchemy import Engine

from shop.brokers.dsn import HEAVY, MAIN, Queue, check_distinct, failure_url
from shop.brokers.queues import Queues
from shop.config import CATALOG, Config
from shop.db import schema
from shop.db.database import Database
from shop.db.leases import LeaseTerms
from shop.db.urls import identity_of, is_supported, parse_url
from shop.errors import ConfigurationError, WrongName, unknown_name
from shop.host import registry
from shop.host.discovery import app_as_flask_finds_it, holds_data, load_app
from shop.host.middleware import HostMiddleware
from shop.host.modules import Modules
from shop.host.switch_cache import SwitchCache

EXTENSION = "shop"

# The shops made by `Shop(app)`. Each lives as long as its app, and the newest in any case.
hosted: WeakSet["Runtime"] = WeakSet()
_newest: list["Runtime"] = []
# The one that stands in when there is none.
_from_environment: list["Runtime"] = []
_making = threading.RLock()


class Runtime:
    def __init__(
        self,
        app: Flask,
        engine: Any = None,
        modules: Sequence[str] | None = None,
        middleware: Sequence[Middleware] = (),
    ) -> None:
        self.app = app
        self.config = Config(app.config)
        self._engine = engine
        self._module_names = modules
        self._middleware = middleware
        app.extensions[EXTENSION] = self

    @cached_property
    def database(self) -> Database:
        if self._engine is None:
            return Database(self._hosts_engine() or parse_url(self.config.database_url))
        if isinstance(self._engine, Engine):
            return Database(self._engine)
        if not hasattr(type(self._engine), "engine"):
            raise ConfigurationError("engine= takes an Engine, or the Flask-SQLAlchemy object.")
        return Database(self._within_app(lambda: self._engine.engine).engine)

    def _hosts_engine(self) -> Engine | None:
        """Flask-SQLAlchemy's, unless DATABASE_URL names another."""
        extension = self.app.extensions.get("sqlalchemy")
        if extension is None or self.config.get("DATABASE_URL"):
            return None
        engine: Engine | None = self._within_app(lambda: extension.engines.get(None))
        if engine is None or not is_supported(engine.engine.url):
            return None
        # A test may have put a Connection in its place.
        engine, default = engine.engine, parse_url(self.config.database_url)
        if identity_of(default) != identity_of(engine.url) and holds_data(
            Path(default.database or "")
        ):
            raise ConfigurationError(
                f"The app has a database of its own, and {default.database} holds data too. "
                f"To go on with that file, set DATABASE_URL={self.config.database_url}. To use "
                "the app's database instead, pass Shop(app, engine=db), and run `shop migrate`."
            )
        return engine

    @property
    def worker_database(self) -> Database:
        return self.queues.sql.workers_database

    @property
    def failed_job_databases(self) -> list[Database]:
        return self.queues.with_failed_jobs(self.failure_database)

    def _within_app(self, look: Callable[[], Any]) -> Any:
        # Pushed aside and never popped, as a pop would run the host's teardown functions.
        aside = copy_context()
        aside.run(self.app.app_context().push)
        return aside.run(look)

    @cached_property
    def failure_database(self) -> Database:
        url = failure_url(self.config)
        if url is None or identity_of(url) == identity_of(self.database.engine.url):
            return self.database
        return Database(url, histories=(schema.FAILED,))

    def engines(self) -> set[Engine]:
        """Those that a job is likely to use: the shop's, and all of Flask-SQLAlchemy's."""
        extension = self.app.extensions.get("sqlalchemy")
        others = self._within_app(lambda: list(extension.engines.values())) if extension else []
        return {self.database.engine, self.failure_database.engine, *others}

    @cached_property
    def queues(self) -> Queues:
        return Queues(self.config, self.database)

    @property
    def lease_terms(self) -> LeaseTerms:
        """For a lease on anything but a job, such as a task or a replay."""
        return self.queues.named(MAIN).terms

    @cached_property
    def host_middleware(self) -> HostMiddleware:
        return HostMiddleware(self._middleware)

    @cached_property
    def switch_cache(self) -> SwitchCache:
        return SwitchCache(self.database)

    @property
    def module_names(self) -> Sequence[str]:
        given = self._module_names
        return self.config.items("SHOP_MODULES", CATALOG) if given is None else given

    @property
    def list_of_modules(self) -> str:
        """As a message names it."""
        return "SHOP_MODULES" if self._module_names is None else "Shop(app, modules=[...])"

    @cached_property
    def modules(self) -> Modules:
        allowed = self.config.items("SHOP_ALLOWED_ACTORS")
        return Modules(self.module_names, allowed, self.config.folder, self.switch_cache)

    @cached_property
    def checked_queues(self) -> dict[str, Queue]:
        """Looked at before the first job is queued, so that a clash is met at once."""
        return self.all_queues()

    def all_queues(self) -> dict[str, Queue]:
        """Every queue, `async` first. A module that is off keeps its queues."""
        self.modules.load()
        named = {
            entry.value.queue_name
            for name, entry in list(registry.actors.items())
            if self.modules.lists(name, entry.python_module)
        }
        names = [MAIN, HEAVY, *sorted(named - {MAIN, HEAVY})]
        queues = {name: self.queues.named(name) for name in names}
        check_distinct(queues.values())
        return queues

    def queues_by_row_name(self) -> dict[str, Queue]:
        """Every queue, under the name that its rows have in `shop_jobs`."""
        return {queue.row_name: queue for queue in self.all_queues().values()}

    def queues_named(self, names: Sequence[str], also_known: Sequence[str] = ()) -> list[Queue]:
        queues = self.all_queues()
        for name in names:
            if name not in queues:
                raise WrongName(unknown_name("queue", name, [*queues, *also_known]))
        return [queues[name] for name in dict.fromkeys(names)]

    def is_queued(self, queue: str = MAIN) -> bool:
        return self.queues.named(queue).kind != "sync"


def add_hosted(runtime: Runtime) -> None:
    hosted.add(runtime)
    _newest[:] = [runtime]


def current_runtime() -> Runtime:
    """The current app's shop, else the only one, else the environment's."""
    runtime: Runtime | None = current_app.extensions.get(EXTENSION) if has_app_context() else None
    if runtime:
        return runtime
    if len(hosted) > 1:
        # An app is a cycle, so one that a test has dropped is still here until a collection.
        gc.collect()
    if len(hosted) > 1:
        raise ConfigurationError(
            "This process has several Shops, and no current app to choose between them. "
            "Wrap the call in `with app.app_context():`."
        )
    for runtime in hosted:
        return runtime
    with _making:
        if not _from_environment:
            _from_environment.append(_make_from_environment())
    return _from_environment[0]


def runtime_for_a_command() -> Runtime:
    """A command also looks for the app. Other code must not, as that would import a stranger."""
    config = Config()
    if not (hosted or _from_environment or config.get("SHOP_APP")):
        app = app_as_flask_finds_it(config)
        if app and EXTENSION in app.extensions:
            found: Runtime = app.extensions[EXTENSION]
            return found
    return current_runtime()


def forget_shops() -> None:
    """After a test, so that the next one reads the environment again."""
    _from_environment.clear()


def _make_from_environment() -> Runtime:
    config = Config()
    path = config.get("SHOP_APP")
    if not path:
        return Runtime(built_in_app(config))
    app = load_app(path, f'SHOP_APP is "{path}"')
    runtime: Runtime = app.extensions.get(EXTENSION) or Runtime(app)
    return runtime


def built_in_app(config: Config) -> Flask:
    """For a shop without an app of its own. Its templates are in `templates/`, where it runs."""
    return Flask("shop.app", root_path=str(config.folder), static_folder=None)
