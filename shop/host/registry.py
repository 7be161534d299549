"""What the decorators have recorded in this process, for whichever shop uses it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeVar

from shop.errors import ConfigurationError
from shop.host.functions import dotted_path

if TYPE_CHECKING:
    import click

    from shop.jobs.declaration import DeclaredActor

AnyActor: TypeAlias = "DeclaredActor[Any, Any]"
T = TypeVar("T")
F = TypeVar("F", bound=Callable[[], object])


class Declared(NamedTuple, Generic[T]):
    value: T
    python_module: str
    path: str


class Register(dict[str, Declared[T]]):
    """Things of one kind, by name."""

    def __init__(self, noun: str) -> None:
        super().__init__()
        self.noun = noun

    def add(self, name: str, value: T, function: Callable[..., Any]) -> None:
        entry = Declared(value, function.__module__, dotted_path(function))
        # The same function again is a module being reloaded.
        if self.get(name, entry).path != entry.path:
            raise ConfigurationError(
                f'The {self.noun} name "{name}" is used by both {self[name].path} and '
                f"{entry.path}. Rename one of them."
            )
        self[name] = entry


class Actors(Register[AnyActor]):
    def add(self, name: str, value: AnyActor, function: Callable[..., Any]) -> None:
        for each in (name, *value.aliases):
            if (other := self.named(each)) and other.value.actor_name != name:
                raise ConfigurationError(
                    f'The name "{each}" is claimed by both {other.path} and '
                    f"{dotted_path(function)}. Take it out of the aliases of one."
                )
        super().add(name, value, function)

    def named(self, name: str) -> Declared[AnyActor] | None:
        """By the name that a stored job carries, which may be a former one."""
        return self.get(name) or next(
            (each for each in list(self.values()) if name in each.value.aliases), None
        )


class Hooks(dict[tuple[str, int], Declared[Callable[[], object]]]):
    def add(self, function: F) -> F:
        # Bound methods such as `cache.clear` share a name, and may have no module.
        module = getattr(function, "__module__", None) or ""
        name = getattr(function, "__qualname__", "")
        self[name, id(function)] = Declared(function, module, name)
        return function


actors = Actors("actor")
commands: "Register[click.Command]" = Register("command")
reset_hooks = Hooks()
cache_hooks = Hooks()


def on_reset(function: F) -> F:
    """Call this function before each job, to drop a cache."""
    return reset_hooks.add(function)


def on_cache_clear(function: F) -> F:
    """Call this function on `shop cache clear`, to drop a cache that processes share."""
    return cache_hooks.add(function)


def command(cli_command: "click.Command") -> "click.Command":
    """Add a click command or group to `shop`, for as long as its module is on."""
    if not getattr(cli_command, "callback", None) or not cli_command.name:
        raise ConfigurationError("Put @shop.command above @click.command() or @click.group().")
    assert cli_command.callback
    commands.add(cli_command.name, cli_command, cli_command.callback)
    return cli_command
