"""One spelling for all the values that are equal, so that they make one key."""

import dataclasses
import datetime as dt
import enum
from collections.abc import Mapping, Set
from decimal import Decimal
from typing import Any
from uuid import UUID

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


def spelling_of(value: Any) -> Any:
    """As plain JSON. Raises TypeError for a type that only an actor's own schema knows."""
    if isinstance(value, enum.Enum):
        return spelling_of(value.value if isinstance(value.value, str | int) else value.name)
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int | float | Decimal):
        return {"number": _number(Decimal(value))}
    if isinstance(value, dt.time):
        return {"time": spelling_of(dt.datetime.combine(_EPOCH, value))}
    if isinstance(value, dt.datetime) and value.utcoffset() is not None:
        return {"moment": str(value - _EPOCH)}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, dt.date | dt.timedelta | UUID):
        return str(value)
    if dataclasses.is_dataclass(value):
        compared = (each.name for each in dataclasses.fields(value) if each.compare)
        return spelling_of({name: getattr(value, name) for name in compared})
    if isinstance(value, Mapping):
        return {"pairs": sorted(map(spelling_of, value.items()), key=repr)}
    if isinstance(value, Set):
        return {"set": sorted(map(spelling_of, value), key=repr)}
    if isinstance(value, list | tuple):
        return list(map(spelling_of, value))
    raise TypeError


def _number(number: Decimal) -> str:
    # `normalize` would round to 28 digits, and so make two long numbers equal.
    sign, digits, exponent = number.as_tuple()
    if not (isinstance(exponent, int) and number):
        return str(number) if number else "0"
    significant = "".join(map(str, digits)).rstrip("0")
    return f"{'-' * sign}{significant}e{exponent + len(digits) - len(significant)}"
