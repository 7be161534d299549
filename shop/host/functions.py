"""Checks on the functions that a host declares as actors, tasks and listeners."""

import inspect
from collections.abc import Callable
from typing import Any

from shop.errors import ConfigurationError, Refused


class NeverRan(ConfigurationError, Refused):
    """A call gave a coroutine or a generator that nothing would run."""


def dotted_path(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__qualname__}"


def require_plain_function(function: Callable[..., Any], may_be_async: bool = False) -> None:
    is_refused_async = inspect.iscoroutinefunction(function) and not may_be_async
    if is_refused_async or _is_generator_function(function):
        raise ConfigurationError(_why_it_would_not_run(function))


def refuse_unless_it_ran(function: Callable[..., Any], result: object) -> None:
    """The same check after the call, for a function that a decorator had hidden."""
    if inspect.iscoroutine(result):
        result.close()
    elif not (
        (inspect.isgenerator(result) or inspect.isasyncgen(result))
        and _is_generator_function(inspect.unwrap(function))
    ):
        return
    raise NeverRan(_why_it_would_not_run(function))


def _is_generator_function(function: Callable[..., Any]) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def _why_it_would_not_run(function: Callable[..., Any]) -> str:
    is_generator = _is_generator_function(inspect.unwrap(function))
    return f"Calling {dotted_path(function)} would not run it, as it is " + (
        "a generator. Take out its `yield`."
        if is_generator
        else "async. Declare a plain function, which may send the job of an async actor."
    )
