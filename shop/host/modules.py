"""The packages of `SHOP_MODULES`: loading them, and telling what belongs to which."""

import importlib
import logging
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import TypeVar

import dramatiq

from shop.config import CATALOG
from shop.errors import ConfigurationError
from shop.host import registry
from shop.host.module_files import declaring_files
from shop.host.registry import Declared
from shop.host.switch_cache import SwitchCache
from shop.host.switches import Switches

T = TypeVar("T")
log = logging.getLogger("shop.modules")

_CORE = "shop.actors"
# They declare our own actors and tasks.
_BUILT_IN = ("shop.mail", "shop.transfers", "shop.actors.notify", "shop.purge")
_PLAIN_ACTOR = (
    "uses @dramatiq.actor, which binds to Dramatiq's global broker and gets none of the "
    "guarantees of shop-jobs. Decorate it with shop.actor."
)
# Every module that some shop of this process lists. It is on only in the shops that do.
_known = {CATALOG}


def is_within(python_module: str, package: str) -> bool:
    return python_module == package or python_module.startswith(package + ".")


@cache
def _packages_of(python_module: str) -> frozenset[str]:
    """Its own name among them."""
    return frozenset(accumulate(python_module.split("."), "{}.{}".format))


class Modules:
    def __init__(
        self, names: Sequence[str], allowed: Sequence[str], folder: Path, switch_cache: SwitchCache
    ) -> None:
        self.names = tuple(names)
        self._allowed = frozenset(allowed)
        self._folder = folder
        self._switch_cache = switch_cache
        self._owners: dict[str, str | None] = {}
        self._loading = threading.RLock()
        self._loaded = self._started = False
        _known.update(names)

    def load(self) -> None:
        if self._loaded:
            return
        with self._loading:
            # A module may send or dispatch while it is being imported.
            if self._started:
                return
            self._started = True
            try:
                if str(self._folder) not in sys.path:
                    sys.path.append(str(self._folder))
                for name in _BUILT_IN:
                    importlib.import_module(name)
                for name in self.names:
                    for module in _import_package(name):
                        _warn_of_plain_actors(module)
                for name in self._allowed - registry.actors.keys():
                    _import_if_there(name.rpartition(".")[0])
                self.check_hints()
                self._loaded = True
            finally:
                self._started = self._loaded

    def check_hints(self) -> None:
        """Of the actors that are declared by now, so that no later `send` is the first to fail."""
        for name, entry in list(registry.actors.items()):
            if self.lists(name, entry.python_module):
                entry.value.arguments.check_hints()

    def owner_of(self, python_module: str) -> str | None:
        if python_module not in self._owners:
            owners = [name for name in self.names if is_within(python_module, name)]
            self._owners[python_module] = max(owners, key=len, default=None)
        return self._owners[python_module]

    def is_on(self, name: str, switches: Switches | None = None) -> bool:
        return name not in (switches or self._switch_cache.current()).modules_off

    def applies(self, python_module: str) -> bool:
        """Whether what that file declares counts here: the core's, the host's, or a module's."""
        if owner := self.owner_of(python_module):
            return self.is_on(owner)
        return _known.isdisjoint(_packages_of(python_module))

    def active(self, register: Mapping[str, Declared[T]]) -> dict[str, T]:
        self.load()
        entries = list(register.items())
        return {name: entry.value for name, entry in entries if self.applies(entry.python_module)}

    def lists(self, actor_name: str, python_module: str) -> bool:
        return (
            self.owner_of(python_module) is not None
            or is_within(python_module, _CORE)
            or actor_name in self._allowed
        )

    def refusal(
        self, actor_name: str, python_module: str, switches: Switches | None = None
    ) -> str | None:
        """Why a queue may not carry this actor's jobs."""
        if owner := self.owner_of(python_module):
            return None if self.is_on(owner, switches) else f'its module "{owner}" is turned off'
        if self.lists(actor_name, python_module):
            return None
        return "its actor is neither in a module of SHOP_MODULES nor in SHOP_ALLOWED_ACTORS"

    def migration_folders(self) -> dict[str, Path]:
        self.load()
        return {
            name: folder
            for name in self.names
            for root in getattr(sys.modules[name], "__path__", ())
            # With an env.py it is the host's own Alembic project, which is not ours to run.
            if (folder := Path(root, "migrations")).is_dir() and not (folder / "env.py").exists()
        }


def _import_package(name: str) -> Iterator[ModuleType]:
    """The module, and each of its files that declares something, so that a worker has them all."""
    package = _import(name, name)
    for root in map(Path, getattr(package, "__path__", ())):
        for parts in declaring_files(root):
            _import(".".join([name, *parts]).removesuffix(".__init__"), name)
    yield from [module for key, module in sys.modules.copy().items() if is_within(key, name)]


def _import(python_module: str, listed: str) -> ModuleType:
    try:
        return importlib.import_module(python_module)
    except ConfigurationError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        if isinstance(error, ModuleNotFoundError) and is_within(listed, error.name or ""):
            problem = "was not found. Install it, or run from the folder that holds it."
        elif any(frame.name == "get_broker" for frame in frames):
            problem = _PLAIN_ACTOR
        else:
            location = f"{frames[-1].filename}:{frames[-1].lineno}"
            problem = f"cannot be imported: {type(error).__name__}: {error} ({location})"
        raise ConfigurationError(f'The module "{listed}" of SHOP_MODULES {problem}') from error


def _import_if_there(python_module: str) -> None:
    """An allowed name is usually a dotted path, but `actor_name` can make it anything."""
    try:
        if python_module:
            importlib.import_module(python_module)
    except ModuleNotFoundError as error:
        if not is_within(python_module, error.name or ""):
            raise


def _warn_of_plain_actors(module: ModuleType) -> None:
    for name, value in list(getattr(module, "__dict__", {}).items()):
        # `type`, since `isinstance` would wake lazy proxies such as `flask.request`.
        kind = type(value)
        is_plain = issubclass(kind, dramatiq.Actor) and not kind.__module__.startswith("shop.")
        if is_plain and value.fn.__module__ == module.__name__:
            log.warning("%s.%s %s", module.__name__, name, _PLAIN_ACTOR)
