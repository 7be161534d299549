"""Events: always synchronous, whatever the queue. Slow work belongs in a job."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from shop.errors import ConfigurationError
from shop.host.functions import refuse_unless_it_ran, require_plain_function
from shop.host.runtime import current_runtime

E = TypeVar("E")
F = TypeVar("F", bound=Callable[[Any], object])


class Event:
    """An optional base class, for events that a listener may stop."""

    stopped = False

    def stop(self) -> None:
        """Keep the event from the listeners that come after this one."""
        object.__setattr__(self, "stopped", True)


class _Listener(NamedTuple):
    event_class: type
    function: Callable[[Any], object]
    priority: int


_listeners: dict[object, _Listener] = {}


def listen(event_class: type, priority: int = 0) -> Callable[[F], F]:
    """Call the function with each event of that class. Higher priorities come first."""
    if not isinstance(event_class, type):
        raise ConfigurationError("Name the event's class: @shop.listen(StockChanged).")

    def declare(function: F) -> F:
        require_plain_function(function)
        _listeners[event_class, function] = _Listener(event_class, function, priority)
        return function

    return declare


def listeners_of(event_class: type) -> list[Callable[[Any], object]]:
    modules = current_runtime().modules
    modules.load()
    matching = [
        each for each in list(_listeners.values()) if issubclass(event_class, each.event_class)
    ]
    return [
        each.function
        for each in sorted(matching, key=lambda each: -each.priority)
        if modules.applies(each.function.__module__)
    ]


def dispatch(event: E) -> E:
    """Hand the event to its listeners, and return it as they left it."""
    for listener in listeners_of(type(event)):
        if getattr(event, "stopped", False) is True:
            break
        refuse_unless_it_ran(listener, listener(event))
    return event


def has_listeners(event_class: type) -> bool:
    """Lets bulk work skip building events that nobody would hear."""
    return bool(listeners_of(event_class))
