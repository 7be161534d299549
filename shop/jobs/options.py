"""The options of `shop.actor`, checked where the actor is declared."""

import inspect
import math
import re
import string
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict

from dramatiq import Actor
from marshmallow import Schema

from shop.brokers.claims import PRIORITIES
from shop.brokers.codec import ACTOR_NAME
from shop.brokers.dsn import HEAVY, QUEUE_NAME, RESERVED
from shop.errors import ConfigurationError, InvalidJob, unknown_name
from shop.jobs.flow import Flow, Rate

Priority = Literal["high", "normal", "low"]


class ActorOptions(TypedDict, total=False):
    queue_name: str
    actor_name: str
    describe: str
    schema: Schema | type[Schema]
    retry_delays: Sequence[float]
    unique: bool | Sequence[str]
    rate_limit: str
    concurrency: int
    time_limit: timedelta | float
    keep: timedelta
    on_failure: Actor[Any, Any]
    retry_for: timedelta
    unique_for: timedelta
    in_order: Sequence[str]
    per: Sequence[str]
    aliases: Sequence[str]
    priority: Priority
    expires: timedelta
    retry_on: type[BaseException] | tuple[type[BaseException], ...] | Callable[[Any], bool]


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def check_names(options: Mapping[str, Any], actor_name: str, queue_name: str) -> None:
    for name in options.keys() - ActorOptions.__annotations__.keys():
        raise ConfigurationError(unknown_name("actor option", name, ActorOptions.__annotations__))
    if not ACTOR_NAME.fullmatch(actor_name):
        raise ConfigurationError("actor_name takes up to 190 letters, digits, and . : _ or -.")
    if queue_name.lower() in RESERVED:
        raise ConfigurationError(
            f'The queue name "{queue_name}" is reserved, as are {", ".join(RESERVED)}. '
            "Choose another; heavy jobs go to async_heavy."
        )
    if not QUEUE_NAME.fullmatch(queue_name):
        raise ConfigurationError(
            "queue_name starts with a letter, and takes up to 90 letters, digits, and . _ or -."
        )


def checked_aliases(given: object) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) else given or []
    if not isinstance(names, list | tuple) or not all(
        isinstance(each, str) and ACTOR_NAME.fullmatch(each) for each in names
    ):
        raise ConfigurationError('aliases is a list of former actor names, such as ["old.name"].')
    return tuple(names)


def checked_description(template: str | None, parameters: Sequence[str]) -> str | None:
    try:
        fields = [field for _, field, _, _ in string.Formatter().parse(template or "")]
    except (ValueError, TypeError) as error:
        raise ConfigurationError(f"describe must be a format string: {error}.") from None
    _check_parameters(
        [re.split(r"[.\[]", each)[0] for each in fields if each is not None], parameters
    )
    return template


def unique_parameters(unique: object, parameters: Sequence[str]) -> Sequence[str] | None:
    if not unique:
        return None
    if unique is True:
        return parameters
    names = [unique] if isinstance(unique, str) else unique
    if not isinstance(names, list | tuple):
        raise ConfigurationError("unique is True, or a list of the actor's parameters.")
    _check_parameters(names, parameters)
    return names


def key_parameters(
    options: Mapping[str, Any], name: str, parameters: Sequence[str]
) -> Sequence[str] | None:
    if (given := options.get(name)) is None:
        return None
    names = [given] if isinstance(given, str) else given
    if (
        not isinstance(names, list | tuple)
        or not names
        or not all(isinstance(each, str) for each in names)
    ):
        raise ConfigurationError(
            f'{name} is a list of the actor\'s parameters, such as ["order_id"].'
        )
    _check_parameters(names, parameters)
    return names


def _check_parameters(names: Sequence[str], parameters: Sequence[str]) -> None:
    for name in names:
        if name not in parameters:
            raise ConfigurationError(unknown_name("parameter", name, parameters))


def retry_waits(delays: Any) -> tuple[float, ...] | None:
    if delays is None:
        return None
    if not isinstance(delays, list | tuple) or not all(is_number(x) and x >= 0 for x in delays):
        raise ConfigurationError("retry_delays is a list of seconds, such as [30, 120, 480].")
    return tuple(delays)


def seconds_allowed(limit: Any) -> float | None:
    if limit is None:
        return None
    if isinstance(limit, timedelta) and limit > timedelta(0):
        return limit.total_seconds()
    if limit != math.inf and (not is_number(limit) or limit < 1000):
        raise ConfigurationError(
            f"time_limit is {limit!r}, but a number counts milliseconds and must be 1000 or more. "
            "Write timedelta(seconds=...) to be sure, or math.inf for no limit."
        )
    return float(limit) / 1000


def span(options: Mapping[str, Any], name: str, may_be_zero: bool = False) -> float | None:
    if (given := options.get(name)) is None:
        return None
    if not isinstance(given, timedelta) or given < timedelta(0) or not (given or may_be_zero):
        raise ConfigurationError(f"{name} is a length of time, such as timedelta(hours=2).")
    return given.total_seconds()


def check_combinations(options: Mapping[str, Any]) -> None:
    delays = options.get("retry_delays", () if options.get("queue_name") == HEAVY else None)
    if options.get("retry_for") and delays is not None and not delays:
        raise ConfigurationError(
            "retry_for repeats the last retry delay, and this actor has none. "
            "Give it some, such as retry_delays=[60, 600]."
        )
    if options.get("unique_for") and not options.get("unique"):
        raise ConfigurationError("unique_for needs unique=, which says what makes two jobs equal.")
    if options.get("in_order") and options.get("unique") and not options.get("unique_for"):
        raise ConfigurationError(
            "unique lets a job stand for later equals, which would break in_order. "
            "Drop one of them, or add unique_for if a repeated job is to be dropped."
        )


def flow_of(options: Mapping[str, Any]) -> Flow | None:
    rate, concurrency = options.get("rate_limit"), options.get("concurrency")
    if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
        raise ConfigurationError("concurrency is a whole number, 1 or more.")
    flow = Flow(
        bool(options.get("unique")) and not options.get("unique_for"),
        None if rate is None else Rate.parse(rate),
        concurrency,
        in_order=bool(options.get("in_order")),
        per_key=bool(options.get("per")),
        drops_repeats=bool(options.get("unique_for")),
    )
    return None if flow == Flow() else flow


def priority_of(given: object, refusal: type[Exception] = ConfigurationError) -> int:
    if (name := str(given).strip().lower()) not in PRIORITIES:
        raise refusal(f'priority is {given!r}. Write "high", "normal" or "low".')
    return PRIORITIES[name]


def expiry_of(expires: object) -> tuple[float, float]:
    """Of one send: as a length of time, or else as a moment."""
    if isinstance(expires, timedelta) and expires > timedelta(0):
        return expires.total_seconds(), 0
    if isinstance(expires, datetime) and expires.utcoffset() is not None:
        return 0, max(1, expires.timestamp())
    raise InvalidJob("expires is a timedelta above zero, or a datetime with a time zone.")


def retry_test(given: Any) -> Callable[[BaseException], object] | None:
    kinds = tuple(given) if isinstance(given, list | tuple) else (given,)
    if all(isinstance(each, type) and issubclass(each, BaseException) for each in kinds):
        return lambda error: isinstance(error, kinds)
    is_a_function = callable(given) and not isinstance(given, type)
    if given is not None and (not is_a_function or inspect.iscoroutinefunction(given)):
        raise ConfigurationError(
            "retry_on is an exception class, a tuple of them, or a plain function that takes "
            "the exception."
        )
    return given or None
