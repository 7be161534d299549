"""A job's keys for `unique`, `in_order` and `per`, and its lane. Only digests are stored."""

import hashlib
from collections.abc import Mapping
from functools import partial
from typing import Any

from shop.errors import InvalidJob
from shop.jobs.allow_list import AllowedJob
from shop.jobs.declaration import DeclaredActor
from shop.jobs.runner import in_job_context
from shop.jobs.runtime import Runtime
from shop.jobs.signatures import Call


def keys_of(actor: DeclaredActor[Any, Any], call: Call) -> dict[str, Any]:
    """By their columns."""
    parameters = {
        "unique_key": actor.unique_on,
        "order_key": actor.in_order,
        "limit_key": actor.per,
    }
    return {
        column: None if names is None else _digest(actor, actor.arguments.fingerprint(call, names))
        for column, names in parameters.items()
    }


def unique_key_from(actor: DeclaredActor[Any, Any], values: Mapping[str, Any]) -> str:
    if actor.unique_on is None:
        raise InvalidJob(
            f"{actor.actor_name} has no unique= key to find its jobs by. "
            "Declare one, or use shop.cancel_job(id)."
        )
    return _digest(actor, actor.arguments.fingerprint_of(values, actor.unique_on))


def _digest(actor: DeclaredActor[Any, Any], fingerprint: str) -> str:
    text = f"{actor.queue_name} {actor.actor_name} {fingerprint}"
    return hashlib.sha256(text.encode()).hexdigest()[:40]


def lane_columns(runtime: Runtime, job: AllowedJob) -> dict[str, Any]:
    """Where a stored job belongs under its actor's present flow control."""
    if job.declared.flow_in(runtime) is None:
        return {"lane": "", "unique_key": None}
    call = (job.envelope.args, job.envelope.kwargs)
    return {"lane": job.actor, **in_job_context(runtime, partial(keys_of, job.declared, call))}
