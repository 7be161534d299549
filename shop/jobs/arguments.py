"""An actor's arguments, checked on their way into a queue and on their way out."""

import inspect
import json
import sys
import typing
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from inspect import Parameter
from types import SimpleNamespace
from typing import Any

from marshmallow import Schema, ValidationError

from shop.brokers.codec import Envelope
from shop.errors import InvalidJob, Unreadable
from shop.jobs.fields import PASS_ITS_ID, Hinted, field_for, is_orm_object
from shop.jobs.signatures import MISFIT, Call, names_in, rebound
from shop.texts import Text

if sys.version_info >= (3, 14):
    from annotationlib import Format

    _WITH_LATE_HINTS = {"annotation_format": Format.FORWARDREF}
else:
    _WITH_LATE_HINTS: dict[str, Any] = {}


class Unresolved(InvalidJob):
    def __init__(self, actor: str, error: Exception) -> None:
        super().__init__(
            f"The type hints of {actor} cannot be resolved ({error}). "
            "Import those types at the top of its module."
        )


class Arguments:
    def __init__(self, function: Callable[..., Any], name: str, schema: Schema | None) -> None:
        self._function = function
        self._name = name
        self._custom = schema
        self._signature = inspect.signature(function, **_WITH_LATE_HINTS)
        self.names = list(self._signature.parameters)
        # For a job to carry. A schema stores every value under a name of its own.
        self.stored_names = None if schema else names_in(self._signature)

    @cached_property
    def _hints(self) -> dict[str, Any]:
        # Resolved at first use: a hint may name a class that is defined further down. The
        # result's is left alone, as it may name one that only a type checker imports.
        parameters = self._signature.parameters.values()
        written = {e.name: e.annotation for e in parameters if e.annotation is not e.empty}
        try:
            declared = typing.get_type_hints(
                SimpleNamespace(__annotations__=written),
                getattr(inspect.unwrap(self._function), "__globals__", {}),
            )
        except (NameError, TypeError) as error:
            raise Unresolved(self._name, error) from None
        hints = {}
        for name, parameter in self._signature.parameters.items():
            hint: Any = declared.get(name, Any)
            if parameter.kind is parameter.VAR_POSITIONAL:
                hint = tuple[hint, ...]
            elif parameter.kind is parameter.VAR_KEYWORD:
                hint = dict[str, hint]
            hints[name] = hint
        return hints

    @cached_property
    def _fields(self) -> dict[str, Hinted]:
        fields = {}
        for name, hint in self._hints.items():
            try:
                fields[name] = field_for(hint)
            except ValidationError as error:
                raise self._refusal(name, error) from None
            except NameError as error:
                raise Unresolved(self._name, error) from None
            if self._signature.parameters[name].default is None:
                fields[name].allow_none = True
        return fields

    @cached_property
    def _schema(self) -> Schema:
        return self._custom or Schema.from_dict(dict(self._fields))()

    @cached_property
    def _plain_types(self) -> tuple[type, ...] | None:
        """Most jobs carry an id or two. Those need no schema, only a look at their types."""
        parameters = self._signature.parameters.values()
        if self._custom or any(each.kind is each.KEYWORD_ONLY for each in parameters):
            return None
        hints = tuple(self._hints.values())
        return hints if all(hint in (int, str, bool) for hint in hints) else None

    def _refusal(self, name: str, error: ValidationError) -> InvalidJob:
        return InvalidJob(f'The argument "{name}" of {self._name} {error.messages[0]}.')

    def check_hints(self) -> None:
        """A name that is missing may yet be defined, if its module is still being imported."""
        with suppress(Unresolved):
            _ = self._schema

    def are_plain(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        return not kwargs and tuple(map(type, args)) == self._plain_types

    def dump(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        if self.are_plain(args, kwargs):
            return list(args), {}
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InvalidJob(f"{self._name} cannot take these arguments: {error}.") from None
        if self._custom:
            return [], self._dump_custom(self._custom, bound.arguments)
        for name, value in bound.arguments.items():
            try:
                bound.arguments[name] = self._fields[name].dump(value)
            except ValidationError as error:
                raise self._refusal(name, error) from None
        given = list(bound.args)
        # What was passed by name stays so, and survives a release that reorders parameters.
        by_name = dict(zip(self.names[len(args) :], given[len(args) :], strict=False))
        return given[: len(args)], by_name | bound.kwargs

    def _dump_custom(self, schema: Schema, values: dict[str, Any]) -> dict[str, Any]:
        for name, value in values.items():
            if is_orm_object(value):
                raise self._refusal(name, ValidationError(PASS_ITS_ID))
        try:
            dumped: dict[str, Any] = json.loads(json.dumps(schema.dump(values), default=_decimal))
            loaded = schema.load(dumped)
        except (ValidationError, TypeError, ValueError, AttributeError, RecursionError) as error:
            raise InvalidJob(f"The schema of {self._name} refuses the arguments: {error}") from None
        for name, value in values.items():
            if name not in loaded:
                raise self._refusal(name, ValidationError("is not in the actor's schema"))
            if isinstance(value, float | Decimal) and type(loaded[name]) is int and value % 1:
                raise self._refusal(name, ValidationError("must be a whole number"))
        return dumped

    def as_declared_now(self, envelope: Envelope) -> Envelope:
        """A job that carries no names binds by position."""
        if envelope.parameters is None or envelope.parameters == self.stored_names:
            return envelope
        args, kwargs = rebound(
            (envelope.args, envelope.kwargs), envelope.parameters, self._signature
        )
        return envelope._replace(args=args, kwargs=kwargs, parameters=self.stored_names)

    def load(self, args: list[Any], kwargs: dict[str, Any]) -> Call:
        """Raises `Unreadable` if they do not fit. Any other error is a schema's, and may pass."""
        try:
            if self.are_plain(args, kwargs):
                return args, kwargs
            if self._custom:
                by_position = self._fitting(self._signature.bind_partial, args, {}).arguments
                bound = self._fitting(
                    self._signature.bind, [], self._custom.load(by_position | kwargs)
                )
            else:
                bound = self._fitting(self._signature.bind, args, kwargs)
                # `*args` is bound as a tuple, and a field takes what JSON gives.
                given = {
                    name: list(value) if type(value) is tuple else value
                    for name, value in bound.arguments.items()
                }
                bound.arguments.update(self._schema.load(given))
        except ValidationError as error:
            # Only names that we know: a message, or a key from the body, may quote a customer.
            misfits = [name for name in self.names if name in error.normalized_messages()]
            which = Text("{} ({})", Text(MISFIT), ", ".join(misfits))
            raise Unreadable(which if misfits else MISFIT) from error
        except InvalidJob as error:
            raise Unreadable(MISFIT) from error
        return list(bound.args), bound.kwargs

    @staticmethod
    def _fitting(
        bind: Callable[..., inspect.BoundArguments], args: list[Any], kwargs: dict[str, Any]
    ) -> inspect.BoundArguments:
        try:
            return bind(*args, **kwargs)
        except TypeError as error:
            raise Unreadable(MISFIT) from error

    def by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments

    def values_in(self, call: Call) -> dict[str, Any]:
        """Those of a dumped call, as the actor will get them."""
        return self.by_name(*self.load(*call))

    def key_values(self, given: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
        """The same for those parameters, from their arguments alone."""
        parameters = self._signature.parameters
        defaults = {name: parameters[name].default for name in names}
        values = defaults | {**given}
        if values.keys() != defaults.keys() or any(
            each is Parameter.empty for each in values.values()
        ):
            raise InvalidJob(f"Give the unique key of {self._name} by name: {', '.join(names)}.")
        try:
            # There and back, as in a job, where the 1 that was sent for a float is 1.0.
            if self._custom:
                dumped = json.loads(json.dumps(self._custom.dump(given), default=_decimal))
                loaded = self._custom.load(dumped, partial=True)
            else:
                loaded = {
                    name: self._fields[name].deserialize(self._fields[name].dump(given[name]))
                    for name in given
                }
        except ValidationError as error:
            raise InvalidJob(f"That is no key of {self._name}: {error}") from None
        return {name: loaded.get(name, values[name]) for name in names}

    def as_stored(self, values: Mapping[str, Any]) -> str:
        if self._custom:
            dumped = self._custom.dump(values)
        else:
            dumped = {name: self._fields[name].dump(value) for name, value in values.items()}
        return json.dumps(dumped, sort_keys=True, default=str)

    def why_they_do_not_fit(self, other: "Arguments") -> str | None:
        """Whether another actor could be given a job of this one's, as it is stored."""
        ours, theirs = (list(each._signature.parameters.values()) for each in (self, other))
        shapes = [
            [(each.name, each.kind, each.default) for each in side] for side in (ours, theirs)
        ]
        extra = theirs[len(ours) :]
        if shapes[0] != shapes[1][: len(ours)] or any(each.default is each.empty for each in extra):
            return f"has other parameters. Give it these: ({', '.join(map(str, ours))})"
        if type(self._custom) is not type(other._custom):
            return "has another schema. Give both the same"
        # A hint that names a class further down cannot be compared yet.
        with suppress(InvalidJob):
            for name, hint in self._hints.items():
                if Any not in (hint, other._hints[name]) and hint != other._hints[name]:
                    return f'has another type for "{name}". Give both the same'
        return None


def _decimal(value: object) -> str:
    if not isinstance(value, Decimal):
        raise TypeError(f"JSON cannot carry a {type(value).__name__}")
    return str(value)
