"""The clean slate that a job or a task runs on.

It gets an application context and a request context of its own, and none of the
previous job's or the caller's Sessions. Most jobs never look at the request, so
that is built only when one does. This file alone depends on Flask's context
variables, which is why Flask's version is bounded.
"""

from contextvars import Context, ContextVar, copy_context
from functools import cached_property
from types import TracebackType
from typing import Any, NamedTuple

from flask import appcontext_popped, appcontext_pushed, appcontext_tearing_down
from flask.ctx import AppContext, RequestContext
from flask.globals import _cv_app, _cv_request

from shop.jobs import registry
from shop.jobs.runtime import Runtime
from shop.jobs.sessions import scoped_sessions


class RunInfo(NamedTuple):
    """How the running job came to run."""

    in_worker: bool = False
    replayed: bool = False
    # When it was queued or replayed, on the database's clock. Zero where that is not known.
    queued_at: float = 0

    @property
    def is_from_a_queue(self) -> bool:
        """It may be delivered again, and the failed jobs will keep what it raises."""
        return self.in_worker or self.replayed


# The Session of the enclosing `shop.transaction()`, with its shop.
open_transaction: ContextVar[tuple[Runtime, Any] | None] = ContextVar("transaction", default=None)


class _LazyRequest:
    """Stands for the request context until something is asked of it."""

    def __init__(self, runtime: Runtime, app_context: AppContext) -> None:
        vars(self).update(_runtime=runtime, _app_context=app_context)

    @cached_property
    def _built(self) -> tuple[RequestContext, Context]:
        app, config = self._runtime.app, self._runtime.config
        real = app.test_request_context(
            base_url=config.default_uri,
            headers={"Accept-Language": config.locale.replace("_", "-")},
        )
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


class JobContext(AppContext):
    def __init__(self, runtime: Runtime, info: RunInfo, reset: bool = True) -> None:
        # Not the parent's constructor, which builds a URL adapter that few jobs need.
        self.app = runtime.app
        self.g = self.app.app_ctx_globals_class()
        self._cv_tokens = []
        self.info = info
        self._runtime = runtime
        self._reset = reset

    @cached_property
    def url_adapter(self) -> Any:  # type: ignore[override]
        return self.app.create_url_adapter(None)

    def begin(self) -> None:
        """Whether or not this raises, `end` must follow."""
        self._request = _LazyRequest(self._runtime, self)
        self._cv_tokens.append(_cv_app.set(self))
        self._request_token = _cv_request.set(self._request)  # type: ignore[arg-type]
        self._transaction_token = open_transaction.set(None)
        self._callers_sessions: list[tuple[Any, Any]] = []
        for scoped in scoped_sessions(self._runtime):
            if scoped.registry.has():
                self._callers_sessions.append((scoped, scoped.registry()))
                scoped.registry.clear()
        if appcontext_pushed.receivers:
            appcontext_pushed.send(self.app)
        if self._reset and registry.reset_hooks:
            for hook in list(registry.reset_hooks.values()):
                if self._runtime.modules.applies(hook.python_module):
                    hook.value()

    def end(self, error: BaseException | None) -> None:
        try:
            try:
                self._request.end(error)
            finally:
                if self.app.teardown_appcontext_funcs or appcontext_tearing_down.receivers:
                    self.app.do_teardown_appcontext(error)
        finally:
            try:
                self._swap_sessions_back()
            finally:
                open_transaction.reset(self._transaction_token)
                _cv_request.reset(self._request_token)
                _cv_app.reset(self._cv_tokens[0])
                # Breaks a cycle, so that the job's objects go now and not at the next collection.
                del self._request
        if appcontext_popped.receivers:
            appcontext_popped.send(self.app)

    def _swap_sessions_back(self) -> None:
        for scoped in scoped_sessions(self._runtime):
            if scoped.registry.has():
                try:
                    scoped.registry().close()
                finally:
                    scoped.registry.clear()
        for scoped, session in self._callers_sessions:
            scoped.registry.set(session)


class clean_slate:
    def __init__(self, runtime: Runtime, info: RunInfo, reset: bool = True) -> None:
        self._context = JobContext(runtime, info, reset)

    def __enter__(self) -> None:
        try:
            self._context.begin()
        except BaseException as error:
            self._context.end(error)
            raise

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._context.end(error)


def current_run() -> RunInfo:
    context = _cv_app.get(None)
    return context.info if isinstance(context, JobContext) else RunInfo()


def scope_memory(name: str) -> dict[str, Any]:
    """A dict that lasts as long as the current job or request, and is not `g`."""
    holder = _cv_request.get(None)
    memory: dict[str, Any] = {} if holder is None else vars(holder).setdefault(name, {})
    return memory
