"""Settings kept in the database. Within one job or request, each keeps its first value."""

from decimal import Decimal
from typing import Any, TypeVar, overload

import sqlalchemy as sa
from flask import has_request_context, request

from shop.config import BOOLEANS
from shop.db.dialects import upsert
from shop.db.tables import NAME_LENGTH, settings
from shop.errors import ConfigurationError, SchemaError
from shop.host.run import running
from shop.host.runtime import Runtime, current_runtime
from shop.host.transactions import transaction

T = TypeVar("T")


@overload
def setting(name: str, default: None = None) -> str | None: ...
@overload
def setting(name: str, default: T) -> T: ...
def setting(name: str, default: Any = None) -> Any:
    """The stored text, converted to the default's type if that is a number or a bool."""
    text = setting_of(current_runtime(), name)
    if text is None:
        return default
    try:
        if isinstance(default, bool):
            return BOOLEANS[text.strip().lower()]
        return type(default)(text) if type(default) in (int, float, Decimal) else text
    except (KeyError, ValueError, ArithmeticError):
        raise ConfigurationError(
            f'The setting "{name}" must be a {type(default).__name__}. '
            f"Correct it with `shop setting set {name} VALUE`."
        ) from None


def setting_of(runtime: Runtime, name: str) -> str | None:
    known = _known_here()
    if name not in known:
        known[name] = _stored(runtime, name)
    return known[name]


def _known_here() -> dict[str, str | None]:
    """What the current job or request has read."""
    if run := running.get():
        return run.settings
    return request.environ.setdefault("shop.settings", {}) if has_request_context() else {}


def _stored(runtime: Runtime, name: str) -> str | None:
    try:
        with runtime.database.read() as connection:
            value: str | None = connection.scalar(sa.select(settings.c.value).filter_by(name=name))
            return value
    except SchemaError:
        if runtime.is_queued():
            raise
        return None


def set_setting(name: str, value: object) -> None:
    """Store the value as text, in the enclosing `shop.transaction()` if there is one."""
    text = str(value)
    if not 0 < len(name) <= NAME_LENGTH or "\0" in name + text:
        raise ConfigurationError(f"A setting's name has 1 to {NAME_LENGTH} characters, and no NUL.")
    current_runtime().database.require_schema()
    with transaction() as session:
        upsert(session.connection(), settings, {"name": name, "value": text})
    _known_here().pop(name, None)
