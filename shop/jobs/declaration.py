"""An actor as it was declared: its function, and its options once checked. It cannot send."""

import inspect
import logging
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

import dramatiq

from shop.brokers.dsn import MAIN
from shop.brokers.sql.limits import Flow
from shop.errors import ConfigurationError
from shop.jobs import options as checks
from shop.jobs.arguments import Arguments
from shop.jobs.options import ActorOptions

P = ParamSpec("P")
R = TypeVar("R")


class DeclaredActor(dramatiq.Actor[P, R]):
    # Set by the core's own actors. `subject` names what a failed job must keep from the
    # purge, and `when_set_aside` hears of a job that has failed for good.
    subject: str | None = None
    when_set_aside: Callable[[Mapping[str, Any], str], None] | None = None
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
        self.python_module = function.__module__
        self.describe = checks.checked_description(options.get("describe"), self.arguments.names)
        self.unique_on = checks.unique_parameters(options.get("unique"), self.arguments.names)
        self.retry_delays = checks.retry_waits(options.get("retry_delays"))
        self.seconds_allowed = checks.seconds_allowed(options.get("time_limit"))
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
        self.logger = logging.getLogger(name)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        # Dramatiq's version logs the arguments.
        return self.fn(*args, **kwargs)

    def flow_in(self, runtime: Any) -> Flow | None:
        return self.flow_from_settings(runtime) if self.flow_from_settings else self._flow


def dotted_path(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__qualname__}"


def require_plain_function(function: Callable[..., Any]) -> None:
    lazy = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(test(function) for test in lazy):
        raise ConfigurationError(
            f"Calling {dotted_path(function)} would not run it, as it is async or a "
            "generator. Declare a plain function, which may call asyncio.run()."
        )
