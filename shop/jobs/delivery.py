"""A claimed job on its way through a worker, and the outcomes that it can leave with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from shop.brokers.claims import Claim, Outgoing
from shop.brokers.codec import job_id_in
from shop.brokers.dsn import Queue
from shop.failed.store import Failure
from shop.jobs.reading import AllowedJob
from shop.records.store import Entry
from shop.records.tracking import StoredTracker


class Done:
    pass


class Dropped:
    """It was cancelled."""


class Released:
    """It was not started, and keeps its place in the queue."""


class Retry(NamedTuple):
    """It waits in the table, for `delay` seconds or in its present place.

    `changes` are for its row, such as the count of attempts.
    """

    delay: float | None
    changes: Mapping[str, Any] = MappingProxyType({})


Outcome = Done | Dropped | Released | Retry | Failure
DONE = Done()
CANCELLED = Dropped()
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
    # Zero if its actor was not reached. Taking its record over comes before, and may be slow.
    called_at: float = 0
    ended_at: float = 0
    # Once it has passed the allow-list.
    job: AllowedJob | None = None
    tracker: StoredTracker | None = None
    error: BaseException | None = None
    outcome: Outcome | None = None
    # What else its settling writes: its record, a hold on its actor for that many seconds, and
    # its `on_failure` job with that job's queue.
    entry: Entry | None = None
    hold_for: float | None = None
    follow_up: tuple[Queue, Outgoing] | None = None
    # A child process has had it, and has usually settled it.
    is_tried_apart: bool = False

    @property
    def needs_only_removal(self) -> bool:
        """Nothing follows from its end, so it need only be deleted or acknowledged."""
        return self.entry is None and self.is_done_with_no_dependants

    @property
    def is_done_with_no_dependants(self) -> bool:
        """No other job waits for its end."""
        claim = self.claim
        return self.outcome is DONE and not (
            self.may_leave_a_batch
            or claim.is_probe
            or claim.order_key
            or claim.limit_key
            or claim.batch_id
        )

    @property
    def may_leave_a_batch(self) -> bool:
        """It has ended for good, and has made a checkpoint, perhaps inside a batch."""
        return bool(self.tracker and self.tracker.has_record and self.outcome in (DONE, CANCELLED))

    def end(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self.report(self)

    def __str__(self) -> str:
        """All that a log may say of it."""
        return str(self.job or f"{job_id_in(self.claim.body)} on {self.queue.name}")
