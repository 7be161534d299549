"""Declaring recurring tasks, and the schedule that each has in a shop."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, NamedTuple, TypeVar

from shop.config import variable_part, zone_named
from shop.db.tables import NAME_LENGTH
from shop.errors import ConfigurationError
from shop.host import time_limits
from shop.host.functions import dotted_path, require_plain_function
from shop.host.registry import Register, actors
from shop.host.runtime import Runtime
from shop.jobs.declaration import DeclaredActor
from shop.jobs.options import seconds_allowed

F = TypeVar("F", bound=Callable[[], object])


class _Declaration(NamedTuple):
    function: Callable[[], object]
    default: str | timedelta
    seconds_allowed: float | None
    zone: tzinfo | None


# Every worker runs these, so that the ages in the manual hold with no scheduler.
FAILED_JOBS_PURGE, MAINTENANCE_PURGE = PURGES = "failed-jobs-purge", "maintenance-purge"

declared_tasks: Register[_Declaration] = Register("task")


def recurring(
    expression: str | None = None,
    *,
    every: timedelta | None = None,
    name: str | None = None,
    timezone: str | tzinfo | None = None,
    time_limit: timedelta | float | None = None,
) -> Callable[[F], F]:
    """Run the function by a cron expression, or at an interval. With "" it is off by default.

    An actor is sent one job for each occurrence.
    """
    default = expression if every is None else every
    if (expression is None) == (every is None) or not isinstance(default, str | timedelta):
        raise ConfigurationError(
            'Give one schedule: @shop.recurring("0 2 * * *"), or '
            "@shop.recurring(every=timedelta(minutes=5))."
        )
    if every is not None and (not isinstance(every, timedelta) or every < timedelta(seconds=1)):
        raise ConfigurationError("every= is a timedelta of one second or more.")

    def declare(function: F) -> F:
        if isinstance(function, DeclaredActor):
            _check_actor(function, time_limit)
            plain, default_name = function.fn, function.actor_name
        else:
            require_plain_function(function)
            plain, default_name = function, dotted_path(function)
        zone = zone_named(timezone, "timezone") if isinstance(timezone, str) else timezone
        declaration = _Declaration(function, default, seconds_allowed(time_limit), zone)
        its_name = (name or default_name)[-NAME_LENGTH:]
        if its_name in declared_tasks and declared_tasks[its_name].value.function is function:
            raise ConfigurationError(
                f'{its_name} has two schedules. Give each its own name: name="evening".'
            )
        declared_tasks.add(its_name, declaration, plain)
        return function

    return declare


def _check_actor(actor: DeclaredActor[Any, Any], time_limit: object) -> None:
    if time_limit is not None:
        raise ConfigurationError(f"{actor.actor_name}: give time_limit to shop.actor instead.")
    try:
        actor.arguments.by_name((), {})
    except TypeError:
        raise ConfigurationError(
            f"A schedule has no arguments to send, so give those of {actor.actor_name} defaults."
        ) from None


@dataclass(frozen=True)
class Task:
    name: str
    function: Callable[[], object]
    # As people read it. Empty for a task that is off, which then has no trigger.
    schedule: str
    trigger: Any
    seconds_allowed: float
    zone: tzinfo

    @property
    def description(self) -> str:
        """The first line of its docstring."""
        return (inspect.getdoc(self.function) or "").partition("\n")[0]

    def next_after(self, moment: float) -> float:
        after = datetime.fromtimestamp(moment + 0.001, UTC)
        return float(self.trigger.get_next_fire_time(None, after).timestamp())


def tasks_of(runtime: Runtime, only: Collection[str] | None = None) -> dict[str, Task]:
    from shop.schedule.triggers import trigger_for

    config, tasks = runtime.config, {}
    actors_by_function = {id(each.value.fn): each.value for each in list(actors.values())}
    for name, (function, default, limit, own_zone) in sorted(
        runtime.modules.active(declared_tasks).items()
    ):
        if only is not None and name not in only:
            continue
        # With `shop.actor` above `shop.recurring`, this got the bare function.
        function = actors_by_function.get(id(function), function)
        if isinstance(function, DeclaredActor):
            # For a run with no queue.
            limit = limit or function.seconds_allowed
        variable = f"SHOP_SCHEDULE_{variable_part(name)}"
        schedule = config.get(variable) if variable in config.names_starting(variable) else default
        zone = own_zone or config.timezone
        try:
            trigger = trigger_for(schedule, zone) if schedule else None
        except ValueError as error:
            raise ConfigurationError(
                f'{variable}: "{schedule}" is no cron expression for the task {name}: {error}. '
                'Write one such as "30 3 * * *", or leave it empty to turn the task off.'
            ) from None
        if isinstance(schedule, timedelta):
            schedule = f"every {schedule.total_seconds():g} s"
        tasks[name] = Task(
            name, function, schedule, trigger, limit or time_limits.DEFAULT_LIMIT, zone
        )
    return tasks
