"""A cursor or a result as text that says its own types, since no hint does.

They are the types that arguments may have. Nothing is imported by a name in the text,
and no code of a dataclass runs: a class that this process lacks comes back as plain data.
"""

import dataclasses
import enum
import json
import math
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from typing import Any
from weakref import WeakValueDictionary

from marshmallow import ValidationError

from shop.brokers.codec import MAX_DEPTH, TOO_DEEP
from shop.errors import Refused
from shop.jobs.fields import PASS_ITS_ID, SCALARS, is_orm_object

MOST_BYTES = 2**20
_to_json = json.JSONEncoder(separators=(",", ":")).encode

_TAGGED = {
    kind.__name__: (kind, make())
    for kind, make in SCALARS.items()
    if kind not in (bool, int, str, float)
}
_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (tuple, set, frozenset)}
# So that a class which is defined inside a function, as in a test, is found again.
_seen: WeakValueDictionary[str, type] = WeakValueDictionary()


class Unstorable(Refused, TypeError, ValueError):
    """Its text never quotes the value."""


def dump_value(value: object, what: str) -> str:
    try:
        text = _to_json(_dump(value, 0))
    except ValidationError as error:
        raise Unstorable(f"The {what} cannot be stored: it {error.messages[0]}.") from None
    if len(text) > MOST_BYTES:
        raise Unstorable(
            f"The {what} cannot be stored: it takes over 1 MB. Store it, and give its id."
        )
    return text


def _dump(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValidationError(f"is {TOO_DEEP}")
    if isinstance(value, enum.Enum):
        return {"enum": [_name_of(type(value)), _dump(value.value, depth + 1)]}
    if isinstance(value, float) and not math.isfinite(value):
        raise ValidationError("holds a number that is not finite")
    if value is None or isinstance(value, str | int | float):
        return value
    for tag, (kind, field) in _TAGGED.items():
        if isinstance(value, kind):
            return {tag: field.dump(value)}
    if is_orm_object(value):
        raise ValidationError(PASS_ITS_ID)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        members = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        return {"dataclass": [_name_of(type(value)), _dump(members, depth)]}
    if isinstance(value, Mapping):
        return {"dict": [[_dump(part, depth + 1) for part in pair] for pair in value.items()]}
    if isinstance(value, list):
        return [_dump(item, depth + 1) for item in value]
    for tag, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            items = [_dump(item, depth + 1) for item in value]
            # Equal sets must give equal texts, since cursors are compared.
            return {tag: items if kind is tuple else sorted(items, key=repr)}
    raise ValidationError(f"holds a {type(value).__name__}, which a job cannot carry")


def _name_of(kind: type) -> str:
    name = f"{kind.__module__}:{kind.__qualname__}"
    _seen[name] = kind
    return name


def load_value(text: str | None) -> Any:
    return None if text is None else _load(json.loads(text))


def _load(stored: Any) -> Any:
    if isinstance(stored, list):
        return list(map(_load, stored))
    if not isinstance(stored, dict):
        return stored
    ((tag, content),) = stored.items()
    if tag in _TAGGED:
        return _TAGGED[tag][1].deserialize(content)
    if tag == "dict":
        return dict(_load(content))
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](_load(content))
    return _instance(_class_named(content[0]), _load(content[1]))


def _class_named(name: str) -> Any:
    module, _, path = name.partition(":")
    found = reduce(
        lambda inside, part: getattr(inside, part, None), path.split("."), sys.modules.get(module)
    )
    return found or _seen.get(name)


def _instance(kind: Any, content: Any) -> Any:
    if isinstance(kind, enum.EnumType):
        # A member may have gone since.
        with suppress(ValueError):
            return kind(content)
    if not (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
        return content
    instance = object.__new__(kind)
    for name in content.keys() & {each.name for each in dataclasses.fields(kind)}:
        object.__setattr__(instance, name, content[name])
    return instance


def as_json(value: Any) -> Any:
    """For people to read. What JSON lacks is left for the encoder to write as text."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    return list(map(as_json, value)) if isinstance(value, list | tuple | set | frozenset) else value
