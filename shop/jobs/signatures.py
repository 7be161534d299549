"""Giving a stored job's values to the parameters that they were sent for.

A job carries the names of its actor's parameters, as in `["order_id", "*lines", "note"]`.
"""

from collections.abc import Sequence
from inspect import Parameter, Signature
from itertools import takewhile
from typing import Any

from shop.errors import Unreadable

Call = tuple[list[Any], dict[str, Any]]
MISFIT = "its arguments no longer fit the actor"
_STARS: dict[Any, str] = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}
_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def names_in(signature: Signature) -> list[str]:
    return [_STARS.get(each.kind, "") + name for name, each in signature.parameters.items()]


def rebound(call: Call, sent_for: Sequence[str], signature: Signature) -> Call:
    """The same call, for a signature that has changed since."""
    args, kwargs = call
    leading = list(takewhile(lambda name: not name.startswith("*"), sent_for))
    new_names = _renames(sent_for, names_in(signature))
    given = [*zip(leading, args, strict=False), *kwargs.items()]
    values = {new_names.get(name, name): value for name, value in given}
    positional = [name for name, each in signature.parameters.items() if each.kind in _BY_POSITION]
    first = [values.pop(name) for name in list(takewhile(values.__contains__, positional))]
    rest = args[len(leading) :]
    if len(first) + len(values) < len(given) or (rest and len(first) < len(positional)):
        raise Unreadable(MISFIT)
    return first + rest, values


def _renames(before: Sequence[str], after: Sequence[str]) -> dict[str, str]:
    """Only where nothing else has changed. Otherwise a new name may be a new parameter."""
    changed = {old: new for old, new in zip(before, after, strict=False) if old != new}
    has_moved = changed.keys() & set(after) or set(changed.values()) & set(before)
    return {} if has_moved or len(before) != len(after) else changed
