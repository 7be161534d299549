"""Flask's contexts at a fraction of their cost. This file alone uses Flask's internals.

Most jobs never look at the request, so that is built only when one does. Nothing is
reset at the end, since each job has a `contextvars.Context` of its own.
"""

from collections.abc import Callable
from contextvars import Context, copy_context
from functools import cached_property
from typing import Any

from flask import Flask, appcontext_popped, appcontext_pushed, appcontext_tearing_down
from flask.ctx import AppContext, RequestContext
from flask.globals import _cv_app, _cv_request


class _AppContext(AppContext):
    def __init__(self, app: Flask) -> None:
        # Not the parent's constructor, which builds a URL adapter that few jobs need.
        self.app = app
        self.g = app.app_ctx_globals_class()
        self._cv_tokens = []

    @cached_property
    def url_adapter(self) -> Any:  # type: ignore[override]
        return self.app.create_url_adapter(None)


class _LazyRequest:
    """Stands for the request context until something is asked of it."""

    def __init__(self, make: Callable[[], RequestContext], app_context: AppContext) -> None:
        vars(self).update(_make=make, _app_context=app_context)

    @cached_property
    def _built(self) -> tuple[RequestContext, Context]:
        real = self._make()
        # Pushed aside, so that whatever the job has pushed since stays on top.
        aside = copy_context()
        aside.run(_cv_app.set, self._app_context)
        aside.run(real.push)
        return real, aside

    def __getattr__(self, name: str) -> Any:
        return getattr(self._built[0], name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._built[0], name, value)

    def __enter__(self) -> Any:
        return self._built[0].__enter__()

    def __exit__(self, *details: Any) -> None:
        self._built[0].__exit__(*details)

    def end(self, error: BaseException | None) -> None:
        if "_built" in vars(self):
            real, aside = self._built
            aside.run(real.pop, error)


class LazyContexts:
    def __init__(self, app: Flask, make_request: Callable[[], RequestContext]) -> None:
        self._app = app
        self._app_context = _AppContext(app)
        self._request = _LazyRequest(make_request, self._app_context)

    def push(self) -> None:
        self._app_context._cv_tokens.append(_cv_app.set(self._app_context))
        _cv_request.set(self._request)  # type: ignore[arg-type]
        if appcontext_pushed.receivers:
            appcontext_pushed.send(self._app, _async_wrapper=self._app.ensure_sync)

    def pop(self, error: BaseException | None) -> None:
        app = self._app
        try:
            try:
                self._request.end(error)
            finally:
                if app.teardown_appcontext_funcs or appcontext_tearing_down.receivers:
                    app.do_teardown_appcontext(error)
        finally:
            # Breaks a cycle, so that what is in `g` goes now and not at the next collection.
            self._app_context._cv_tokens.clear()
        if appcontext_popped.receivers:
            appcontext_popped.send(app, _async_wrapper=app.ensure_sync)
