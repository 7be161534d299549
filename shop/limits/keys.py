"""A job's keys for `unique`, `in_order` and `per`, and its lane. Only digests are stored.

A key is made of the values and of the actor's first name. So a rename, or a move to another
queue, changes no key, and workers on the earlier code agree with the others.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from sqlalchemy import Connection

from shop.errors import InvalidJob
from shop.host import switches
from shop.host.runtime import Runtime
from shop.host.scope import in_job_context
from shop.jobs.declaration import DeclaredActor
from shop.jobs.reading import AllowedJob
from shop.jobs.signatures import Call
from shop.limits import blocking
from shop.limits.spelling import spelling_of

Actor = DeclaredActor[Any, Any]
NO_KEYS = {"unique_key": None, "order_key": None, "limit_key": None}


def lane_and_keys(actor: Actor, call: Call) -> dict[str, Any]:
    """By their columns."""
    columns = {"lane": actor.lane, "keyed_by": actor.keyed_by, **NO_KEYS}
    if actor.key_parameters:
        given = actor.arguments.values_in(call)
        for column, names in actor.key_parameters.items():
            values = {name: given[name] for name in names}
            columns[column] = _digest(actor.lane, _text_of(actor, values))
    return columns


def lane_columns(runtime: Runtime, job: AllowedJob) -> dict[str, Any]:
    """Where a stored job belongs under its actor's present flow control."""
    work = partial(lane_and_keys, job.declared, (job.envelope.args, job.envelope.kwargs))
    return in_job_context(runtime, work) if job.declared.key_parameters else work()


def key_of_call(actor: Actor, call: Call) -> str:
    return _digest(actor.lane, _text_of(actor, actor.arguments.values_in(call)))


def _text_of(actor: Actor, values: Mapping[str, Any]) -> str:
    try:
        # A lone parameter goes without its name, so that it can be renamed.
        return json.dumps(spelling_of([*values.values()] if len(values) == 1 else values))
    except TypeError:
        return actor.arguments.as_stored(values)


def _digest(*parts: str) -> str:
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:40]


class UniqueKey:
    """Some values of an actor's `unique` parameters, and every digest that they may be under."""

    def __init__(self, actor: Actor, values: Mapping[str, Any]) -> None:
        self._actor = actor
        self._text, self._as_stored = _text_of(actor, values), actor.arguments.as_stored(values)

    @classmethod
    def of_call(cls, actor: Actor, call: Call) -> "UniqueKey":
        given = actor.arguments.values_in(call)
        return cls(actor, {name: given[name] for name in actor.unique_on or ()})

    @classmethod
    def from_values(cls, actor: Actor, given: Mapping[str, Any]) -> "UniqueKey":
        if actor.unique_on is None:
            raise InvalidJob(
                f"{actor.actor_name} has no unique= key to find its jobs by. "
                "Declare one, or use shop.cancel_job(id)."
            )
        return cls(actor, actor.arguments.key_values(given, actor.unique_on))

    def under(self, names: Iterable[str]) -> list[str]:
        return [_digest(name, self._text) for name in names]

    def of_format_two(self, runtime: Runtime, connection: Connection) -> list[str]:
        """The digests that 0.2.0 stored, which had the queue's name and the value's spelling."""
        queues = {*runtime.checked_queues, *switches.times_of(connection, switches.KEY_QUEUE)}
        return [
            _digest(queue, name, self._as_stored) for queue in queues for name in self._actor.names
        ]

    def among_queued_jobs(self, runtime: Runtime, connection: Connection) -> list[str]:
        """A job may still have the keys of an earlier release, until a worker makes them anew."""
        actor = self._actor
        lanes = blocking.lanes_keyed_otherwise(connection, actor.names, actor.keyed_by)
        earlier = self.of_format_two(runtime, connection) if lanes else []
        return self.under({actor.lane, *lanes}) + earlier
