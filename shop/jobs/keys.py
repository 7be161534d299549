"""What makes two jobs equal, and the lane in which such jobs wait. Only digests are stored."""

import hashlib
from collections.abc import Mapping
from functools import partial
from typing import Any

from shop.errors import InvalidJob
from shop.jobs.allow_list import AllowedJob
from shop.jobs.arguments import Call
from shop.jobs.declaration import DeclaredActor
from shop.jobs.runner import in_job_context
from shop.jobs.runtime import Runtime


def unique_key(actor: DeclaredActor[Any, Any], call: Call) -> str | None:
    if actor.unique_on is None:
        return None
    return _digest(actor, actor.arguments.fingerprint(call, actor.unique_on))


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
    key = in_job_context(runtime, partial(unique_key, job.declared, call))
    return {"lane": job.actor, "unique_key": key}
