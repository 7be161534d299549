"""Marshmallow fields from type hints.

Stock fields convert what they are given: 1.9 becomes the int 1, and any object
a string. These refuse instead, and their messages never quote a value.
"""

import base64
import dataclasses
import datetime as dt
import enum
import math
import threading
import types
import typing
from collections import abc
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID

import sqlalchemy as sa
from marshmallow import ValidationError
from marshmallow.fields import Field
from sqlalchemy.orm import InstanceState

from shop.brokers.codec import MAX_DEPTH, TOO_DEEP

Convert = Callable[[Any], Any]
PASS_ITS_ID = "is an ORM object, which would be stale by the time the job runs: pass its id"


class Hinted(Field[Any]):
    """One Python type, the JSON type that carries it, and the way between them."""

    def __init__(
        self,
        label: str,
        python: tuple[type, ...],
        wire: tuple[type, ...],
        dump: Convert = lambda value: value,
        load: Convert = lambda value: value,
        but_not: tuple[type, ...] = (),
    ) -> None:
        super().__init__()
        self.label = label
        self._python, self._wire, self._but_not = python, wire, but_not
        self._dump, self._load = dump, load

    def dump(self, value: Any) -> Any:
        if value is None and self.allow_none:
            return None
        if not isinstance(value, self._python) or isinstance(value, self._but_not):
            raise self.refusal(value)
        return self._convert(self._dump, value)

    def refusal(self, value: Any) -> ValidationError:
        if is_orm_object(value):
            return ValidationError(PASS_ITS_ID)
        return ValidationError(f"must be {self.label}, not {type(value).__name__}")

    def _serialize(self, value: Any, attr: str | None, obj: Any, **_: Any) -> Any:
        return self.dump(value)

    def _deserialize(self, value: Any, attr: str | None, data: Any, **_: Any) -> Any:
        if type(value) not in self._wire:
            raise self.refusal(value)
        return self._convert(self._load, value)

    def _convert(self, convert: Convert, value: Any) -> Any:
        try:
            return convert(value)
        except ValidationError:
            raise
        except RecursionError:
            raise ValidationError(f"is {TOO_DEEP}") from None
        except Exception:
            raise ValidationError(f"is not a valid {self.label}") from None


def _finite(number: Any) -> Any:
    if not (number.is_finite() if isinstance(number, Decimal) else math.isfinite(number)):
        raise ValidationError("must be a finite number")
    return number


def _iso(kind: Any, but_not: tuple[type, ...] = ()) -> Hinted:
    return Hinted(kind.__name__, (kind,), (str,), kind.isoformat, kind.fromisoformat, but_not)


_MICROSECOND = dt.timedelta(microseconds=1)
SCALARS: dict[Any, Callable[[], Hinted]] = {
    bool: lambda: Hinted("bool", (bool,), (bool,)),
    int: lambda: Hinted("int", (int,), (int,), int, but_not=(bool,)),
    str: lambda: Hinted("str", (str,), (str,)),
    float: lambda: Hinted(
        "float", (float, int), (float, int), _finite, lambda x: _finite(float(x)), (bool,)
    ),
    Decimal: lambda: Hinted(
        "Decimal",
        (Decimal, int),
        (str, int),
        lambda amount: str(_finite(amount)),
        lambda text: _finite(Decimal(text)),
        (bool,),
    ),
    bytes: lambda: Hinted(
        "bytes",
        (bytes,),
        (str,),
        lambda data: base64.b64encode(data).decode(),
        lambda text: base64.b64decode(text, validate=True),
    ),
    UUID: lambda: Hinted("UUID", (UUID,), (str,), str, UUID),
    dt.datetime: lambda: _iso(dt.datetime),
    dt.date: lambda: _iso(dt.date, but_not=(dt.datetime,)),
    dt.time: lambda: _iso(dt.time),
    dt.timedelta: lambda: Hinted(
        "timedelta",
        (dt.timedelta,),
        (int,),
        lambda span: span // _MICROSECOND,
        lambda count: count * _MICROSECOND,
    ),
}
# For each hint: what comes back, and what may be sent.
_COLLECTIONS: dict[Any, tuple[type, tuple[type, ...]]] = {
    **{kind: (kind, (list, tuple)) for kind in (list, tuple)},
    **{kind: (kind, (set, frozenset)) for kind in (set, frozenset)},
    abc.Sequence: (list, (list, tuple)),
    abc.Collection: (list, (abc.Collection,)),
    abc.Iterable: (list, (abc.Iterable,)),
}
# Of each dataclass and TypedDict. One that is still being filled may hold its own kind.
_members: dict[type, dict[str, Hinted]] = {}
_filling = threading.RLock()
_JSON_SCALARS = (str, int, float, bool)


def plain_json(value: Any, depth: int = 0) -> Any:
    """What an argument without a hint may be: only what comes back from JSON as it went in."""
    if depth > MAX_DEPTH:
        raise ValidationError(f"is {TOO_DEEP}")
    if value is None or type(value) in _JSON_SCALARS:
        return _finite(value) if type(value) is float else value
    if isinstance(value, list | tuple):
        return [plain_json(item, depth + 1) for item in value]
    if isinstance(value, dict) and all(type(key) is str for key in value):
        return {key: plain_json(item, depth + 1) for key, item in value.items()}
    if is_orm_object(value):
        raise ValidationError(PASS_ITS_ID)
    raise ValidationError(
        f"holds a {type(value).__name__} that JSON would not give back as it is: "
        "give the parameter a precise type hint"
    )


def field_for(hint: Any) -> Hinted:
    """Raises ValidationError for a type that a job cannot carry."""
    hint = getattr(hint, "__supertype__", None) or getattr(hint, "__value__", hint)
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint is Any or hint is object:
        field = Hinted("JSON", (object,), (*_JSON_SCALARS, list, dict), plain_json)
        field.allow_none = True
        return field
    if origin in SCALARS:
        return SCALARS[origin]()
    if origin in (typing.Union, types.UnionType):
        return _union(parts)
    if origin is typing.Literal:
        return _choice(f"one of {parts}", {part: part for part in parts})
    if origin is tuple and parts and parts[-1] is not Ellipsis:
        return _fixed_tuple([field_for(part) for part in parts])
    if origin in (typing.Required, typing.NotRequired):
        return field_for(parts[0])
    if origin in _COLLECTIONS:
        return _collection(origin, parts[0] if parts else Any)
    if origin in (dict, abc.Mapping):
        return _mapping(*(parts or (str, Any)))
    if hasattr(hint, "__mapper__"):
        raise ValidationError(PASS_ITS_ID)
    if isinstance(hint, type) and issubclass(hint, enum.Enum):
        return _enumeration(hint)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return _dataclass(hint)
    if isinstance(hint, type) and hasattr(hint, "__required_keys__"):
        return _typed_dict(hint)
    raise ValidationError(
        f"has the type {getattr(hint, '__name__', hint)}, which a job cannot carry: pass an id or "
        "a dataclass, or give the actor a schema"
    )


def _union(parts: tuple[Any, ...]) -> Hinted:
    kinds = tuple(part for part in parts if part is not types.NoneType)
    if len(kinds) == 1:
        field = field_for(kinds[0])
    elif all(kind in _JSON_SCALARS for kind in kinds):
        label = " or ".join(kind.__name__ for kind in kinds)
        taken = (*kinds, int) if float in kinds else kinds
        field = Hinted(label, taken, taken, plain_json, but_not=() if bool in kinds else (bool,))
    else:
        raise ValidationError("is a union whose members JSON cannot tell apart: pick one type")
    field.allow_none = field.allow_none or len(kinds) < len(parts)
    return field


def _choice(label: str, choices: dict[Any, Any]) -> Hinted:
    kinds = tuple({type(choice) for choice in choices})
    field = Hinted(label, kinds, kinds, choices.__getitem__, choices.__getitem__)
    field.allow_none = None in choices
    return field


def _enumeration(kind: type[enum.Enum]) -> Hinted:
    if all(type(member.value) in _JSON_SCALARS for member in kind):
        return Hinted(kind.__name__, (kind,), _JSON_SCALARS, lambda member: member.value, kind)
    return Hinted(kind.__name__, (kind,), (str,), lambda member: member.name, kind.__getitem__)


def _collection(hint: Any, item_hint: Any) -> Hinted:
    item, (kind, accepted) = field_for(item_hint), _COLLECTIONS[hint]

    def dump(items: Any) -> list[Any]:
        dumped = [item.dump(value) for value in items]
        # Equal sets must give equal bodies, for unique jobs.
        return sorted(dumped, key=repr) if isinstance(items, abc.Set) else dumped

    def load(items: Any) -> Any:
        return kind(map(item.deserialize, items))

    return Hinted(kind.__name__, accepted, (list,), dump, load, but_not=(str, bytes, abc.Mapping))


def _fixed_tuple(items: list[Hinted]) -> Hinted:
    return Hinted(
        f"tuple of {len(items)}",
        (tuple, list),
        (list,),
        lambda values: [item.dump(value) for item, value in zip(items, values, strict=True)],
        lambda values: tuple(
            item.deserialize(value) for item, value in zip(items, values, strict=True)
        ),
    )


def _mapping(key_hint: Any, value_hint: Any) -> Hinted:
    key, value = field_for(str if key_hint is Any else key_hint), field_for(value_hint)

    def dump_key(name: Any) -> str:
        if type(dumped := key.dump(name)) is not int and not isinstance(dumped, str):
            raise ValidationError("has keys that JSON cannot carry: use text or whole numbers")
        return dumped if isinstance(dumped, str) else str(dumped)

    def load_key(text: str) -> Any:
        try:
            return key.deserialize(text)
        except ValidationError:
            return key.deserialize(int(text))

    return Hinted(
        "dict",
        (abc.Mapping,),
        (dict,),
        lambda given: {dump_key(name): value.dump(item) for name, item in given.items()},
        lambda given: {load_key(name): value.deserialize(item) for name, item in given.items()},
    )


def _members_of(kind: Any) -> dict[str, Hinted]:
    with _filling:
        if kind not in _members:
            hints = typing.get_type_hints(kind)
            if dataclasses.is_dataclass(kind):
                hints = {
                    each.name: hints[each.name] for each in dataclasses.fields(kind) if each.init
                }
            members = _members[kind] = {}
            try:
                members.update({name: field_for(hint) for name, hint in hints.items()})
            except BaseException:
                del _members[kind]
                raise
        return _members[kind]


def _dataclass(kind: Any) -> Hinted:
    members = _members_of(kind)
    return Hinted(
        kind.__name__,
        (kind,),
        (dict,),
        lambda given: {name: field.dump(getattr(given, name)) for name, field in members.items()},
        lambda given: kind(
            **{name: members[name].deserialize(item) for name, item in given.items()}
        ),
    )


def _typed_dict(kind: Any) -> Hinted:
    members = _members_of(kind)

    def whole(given: Any) -> Any:
        if missing := kind.__required_keys__ - given.keys():
            raise ValidationError(f'lacks the key "{min(missing)}"')
        if given.keys() - members.keys():
            raise ValidationError(f"has a key that {kind.__name__} does not declare")
        return given.items()

    return Hinted(
        kind.__name__,
        (abc.Mapping,),
        (dict,),
        lambda given: {name: members[name].dump(item) for name, item in whole(given)},
        lambda given: {name: members[name].deserialize(item) for name, item in whole(given)},
    )


def is_orm_object(value: object) -> bool:
    return isinstance(sa.inspect(value, raiseerr=False), InstanceState)
