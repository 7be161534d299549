"""A job on its way through a worker, and the outcomes that it can leave with."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import dramatiq

from shop.brokers.claims import Claim
from shop.brokers.dsn import Queue
from shop.failed.store import Failure
from shop.jobs.allow_list import Job
from shop.jobs.context import JobContext


class Done:
    pass


class Released:
    """It was not started, and keeps its place in the queue."""


class Retry(NamedTuple):
    """It waits in the table, for `delay` seconds or in its present place."""

    delay: float | None
    changes: Mapping[str, Any] = MappingProxyType({})


Outcome = Done | Released | Retry | Failure
DONE = Done()


class Delivery(dramatiq.MessageProxy):
    """All that Dramatiq sees of a job. No option, and no text, comes from the body."""

    # Dramatiq looks the actor up before any middleware runs, so the name starts as a blank.
    actor_name = ""
    message_id = ""
    args: Any = ()
    kwargs: Any = MappingProxyType({})
    options: Any = MappingProxyType({})
    _exception = None

    job: Job | None = None
    outcome: Outcome | None = None
    error: BaseException | None = None
    context: JobContext | None = None
    # On the monotonic clock. It is handed back if no thread has come for it by `start_by`.
    claimed_at = 0.0
    start_by = 0.0
    started_at = 0.0
    ended_at = 0.0

    def __init__(self, claim: Claim, queue: Queue, consumer: str = "") -> None:
        self.failed = True
        self.claim = claim
        self.queue = queue
        # The key by which Dramatiq finds the consumer that acknowledges it.
        self.queue_name = consumer

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)

    def __str__(self) -> str:
        # A row's own origin, and never an id from the body, which could be any text.
        job_id = self.claim.row_id or self.claim.origin
        actor = f" ({self.job.actor.actor_name})" if self.job else ""
        return f"{job_id}{actor} on {self.queue.name}"

    __repr__ = __str__
    __eq__ = object.__eq__
    __hash__ = object.__hash__
