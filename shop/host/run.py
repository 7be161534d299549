"""What is known of the job or the task that is running here."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

if TYPE_CHECKING:
    from shop.jobs.job import Job


@dataclass(slots=True, eq=False)
class Run:
    """One run of a job or, with no `job`, of a recurring task."""

    job: "Job | None" = None
    in_worker: bool = False
    replayed: bool = False
    # When it was queued or replayed, on the database's clock. Zero where that is not known.
    queued_at: float = 0
    calls_reset_hooks: bool = True
    # The stored settings that it has read, and the pooled connections that it has borrowed.
    settings: dict[str, str | None] = field(default_factory=dict)
    connections: WeakSet[Any] | None = None
    # Those that the host's Sessions have begun in it.
    transactions: tuple[Any, ...] = ()

    @property
    def is_from_a_queue(self) -> bool:
        """It may be delivered again, and the failed jobs will keep what it raises."""
        return self.in_worker or self.replayed


running: ContextVar[Run | None] = ContextVar("shop.running", default=None)
# The enclosing `shop.batch()`. A job starts with none, even if it runs at once.
open_batch: ContextVar[Any] = ContextVar("shop.batch", default=None)


def current_run() -> Run:
    return running.get() or Run()
