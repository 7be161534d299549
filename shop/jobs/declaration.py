"""An actor as it was declared: its function, and its options once checked. It cannot send."""

import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import dramatiq
from sqlalchemy import Connection

from shop.brokers.dsn import MAIN
from shop.config import Config
from shop.db.dialects import storable
from shop.errors import ConfigurationError
from shop.host.functions import dotted_path
from shop.jobs import options as checks
from shop.jobs.arguments import Arguments
from shop.jobs.flow import Flow
from shop.jobs.options import ActorOptions

P = ParamSpec("P")
R = TypeVar("R")
FromArguments = Callable[[Any], str]


class DeclaredActor(dramatiq.Actor[P, R]):
    # Set by the core's own actors. `subject` names what a failed job must keep from the
    # purge. `mark_subject` joins the transaction that fails, cancels or replays a job, with the
    # ids that its arguments begin with, its new state, and the reason.
    subject: FromArguments | None = None
    mark_subject: Callable[[Connection, Sequence[int], str, str], None] | None = None
    # Given the shop's Runtime.
    flow_from_settings: Callable[[Any], Flow | None] | None = None

    def __init__(
        self, function: Callable[P, R], options: ActorOptions, broker: dramatiq.Broker
    ) -> None:
        name = options.get("actor_name") or dotted_path(function)
        queue_name = options.get("queue_name", MAIN)
        checks.check_names(options, name, queue_name)
        schema = options.get("schema")
        self.arguments = Arguments(function, name, schema() if isinstance(schema, type) else schema)
        self.aliases = checks.checked_aliases(options.get("aliases"))
        self.python_module = function.__module__
        template = checks.checked_description(options.get("describe"), self.arguments.names)
        # Given the arguments by name.
        self.describe: FromArguments | None = template.format_map if template else None
        self.unique_on = checks.unique_parameters(options.get("unique"), self.arguments.names)
        self.in_order = checks.key_parameters(options, "in_order", self.arguments.names)
        self.per = checks.key_parameters(options, "per", self.arguments.names)
        self.names = (*self.aliases, name)
        # Its limits, holds and keys go by its first name, which a rename leaves as it is.
        self.lane = self.names[0]
        keyed = {"unique_key": self.unique_on, "order_key": self.in_order, "limit_key": self.per}
        self.key_parameters = {key: sorted(on) for key, on in keyed.items() if on is not None}
        self.keyed_by = self._digest_of_keying()
        self.retry_delays = checks.retry_waits(options.get("retry_delays"))
        self.seconds_allowed = checks.seconds_allowed(options.get("time_limit"))
        self._keep = checks.span(options, "keep", may_be_zero=True)
        self.retry_for = checks.span(options, "retry_for")
        self.unique_for = checks.span(options, "unique_for")
        self.level = checks.priority_of(options.get("priority", "normal"))
        self.expires_in = checks.span(options, "expires") or 0
        self.retry_on = checks.retry_test(options.get("retry_on"))
        self.on_failure = self._checked_handler(name, options.get("on_failure"))
        checks.check_combinations(options)
        self._flow = checks.flow_of(options)
        self.__doc__ = function.__doc__
        super().__init__(
            function,
            broker=broker,
            actor_name=name,
            queue_name=queue_name,
            priority=0,
            options=dict(options),
        )
        # Dramatiq wraps an async function for an event loop that we do not start.
        self.fn = function
        self.logger = logging.getLogger(name)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        # Dramatiq's version logs the arguments.
        return self.fn(*args, **kwargs)

    def _digest_of_keying(self) -> str:
        """Two releases differ in it if they would give one job other keys, or another lane."""
        if not (self.key_parameters or self.aliases):
            return ""
        return hashlib.sha256(repr((self.lane, self.key_parameters)).encode()).hexdigest()[:16]

    def _checked_handler(self, name: str, handler: object) -> "DeclaredActor[Any, Any] | None":
        if handler is None:
            return None
        if not isinstance(handler, DeclaredActor):
            raise ConfigurationError("on_failure takes another actor. Decorate it with shop.actor.")
        if misfit := self.arguments.why_they_do_not_fit(handler.arguments):
            raise ConfigurationError(
                f"on_failure gets this actor's arguments, and {handler.actor_name} {misfit}."
            )
        following: DeclaredActor[Any, Any] | None = handler
        while following:
            if following.actor_name == name:
                raise ConfigurationError(
                    "on_failure leads back to this actor, so a job that fails would loop for ever."
                )
            following = following.on_failure
        return handler

    def fill_in(
        self, make: FromArguments | None, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> str:
        """Other people's `__format__` must not keep a job out of the failed table."""
        try:
            return make(self.arguments.by_name(args, kwargs)) if make else ""
        except BaseException:
            return ""

    def description_of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        return storable(self.fill_in(self.describe, args, kwargs), 1000) or self.actor_name

    def keep_in(self, config: Config) -> float | None:
        """For how many seconds its ended jobs are kept, with results. None if nobody has said."""
        return config.keep_seconds if self._keep is None else self._keep

    def flow_in(self, runtime: Any) -> Flow | None:
        return self.flow_from_settings(runtime) if self.flow_from_settings else self._flow
