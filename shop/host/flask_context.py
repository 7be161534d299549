"""A job's own application and request contexts, with no visitor in them."""

from importlib import import_module
from importlib.metadata import version
from typing import Any, Protocol

from flask import Flask, has_app_context

from shop.config import Config

# `lazy_context` uses Flask's internals, and is tested on these versions alone.
IS_TESTED_FLASK = version("flask").startswith("3.1.")

if IS_TESTED_FLASK:
    from shop.host.lazy_context import LazyContexts


class Contexts(Protocol):
    def push(self) -> None:
        """Whether or not this raises, `pop` must follow."""

    def pop(self, error: BaseException | None) -> None:
        """Calls the host's teardown functions, and raises what they raise."""


def contexts_for(app: Flask, config: Config) -> Contexts:
    def make_request() -> Any:
        language = config.locale.replace("_", "-")
        return app.test_request_context(
            base_url=config.default_uri, headers={"Accept-Language": language}
        )

    return LazyContexts(app, make_request) if IS_TESTED_FLASK else _Public(app, make_request())


def babel_of(app: Flask) -> Any:
    """Flask-Babel, or the fork of it that the host uses under the same key. None with neither."""
    state = app.extensions.get("babel")
    packages = [kind.__module__.partition(".")[0] for kind in type(state).__mro__]
    return next((import_module(each) for each in packages if each.startswith("flask_babel")), None)


class _Public:
    """Slower, and right on any version."""

    def __init__(self, app: Flask, request_context: Any) -> None:
        # A request context would share the caller's application context, and so its `g`.
        self._unpushed = [request_context, *([app.app_context()] if has_app_context() else [])]
        self._pushed: list[Any] = []

    def push(self) -> None:
        while self._unpushed:
            self._pushed.append(self._unpushed.pop())
            self._pushed[-1].push()

    def pop(self, error: BaseException | None) -> None:
        if self._pushed:
            try:
                self._pushed.pop().pop(error)
            finally:
                self.pop(error)
