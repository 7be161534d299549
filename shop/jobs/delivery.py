"""A claimed job on its way through a worker. It is the message that our middleware get."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dramatiq import MessageProxy

from shop.brokers.claims import Claim
from shop.brokers.dsn import Queue
from shop.host.scope import Scope
from shop.host.time_limits import Interrupter
from shop.jobs.outcomes import RELEASED, Outcome
from shop.jobs.reading import AllowedJob

if TYPE_CHECKING:
    from shop.records.stored_tracker import StoredTracker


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
    # Zero if its actor was not reached. Taking its record over comes before, and may be slow.
    called_at: float = 0
    ended_at: float = 0
    outcome: Outcome = RELEASED
    # A child process has had it, and has usually settled it.
    is_tried_apart: bool = False

    # The middleware fill in the rest. With no `job`, the allow-list has not passed it.
    job: AllowedJob | None = None
    tracker: "StoredTracker | None" = None
    scope: Scope | None = None
    message: MessageProxy | None = None
    interrupter: Interrupter | None = None
    error: BaseException | None = None
    # As in Dramatiq: no retry is left.
    failed: bool = False
    # It becomes the outcome, unless the worker has given the job up meanwhile.
    decision: Outcome | None = None

    def end(self, outcome: Outcome) -> None:
        self.outcome, self.ended_at = outcome, time.monotonic()
        self.report(self)

    def __str__(self) -> str:
        """All that a log may say of it."""
        return str(self.job or f"{self.claim.job_id} on {self.queue.name}")
