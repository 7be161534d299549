"""A claimed job on its way through a worker, and the outcomes that it can leave with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from shop.brokers.claims import Claim
from shop.brokers.codec import job_id_in
from shop.brokers.dsn import Queue
from shop.failed.store import Failure
from shop.jobs.allow_list import AllowedJob


class Done:
    pass


class Released:
    """It was not started, and keeps its place in the queue."""


class Retry(NamedTuple):
    """It waits in the table, for `delay` seconds or in its present place.

    `changes` are for its row, such as the count of attempts.
    """

    delay: float | None
    changes: Mapping[str, Any] = MappingProxyType({})


Outcome = Done | Released | Retry | Failure
DONE = Done()
RELEASED = Released()


@dataclass(slots=True, eq=False, repr=False)
class Delivery:
    claim: Claim
    queue: Queue
    # Gives it, with its outcome, to the source that will settle it.
    report: Callable[["Delivery"], None] = lambda _: None
    # On the monotonic clock. It is released if no thread has come for it by `start_by`.
    claimed_at: float = 0
    start_by: float = 0
    started_at: float = 0
    ended_at: float = 0
    # Once it has passed the allow-list.
    job: AllowedJob | None = None
    error: BaseException | None = None
    outcome: Outcome | None = None
    # A child process has had it, and has usually settled it.
    is_tried_apart: bool = False

    def end(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self.report(self)

    def __str__(self) -> str:
        """All that a log may say of it."""
        return str(self.job or f"{job_id_in(self.claim.body)} on {self.queue.name}")
