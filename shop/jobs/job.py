"""A job as its actor may see it, and what is known of the job or task that is running here."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol
from weakref import WeakSet

from shop.errors import ShopError


class Tracking(Protocol):
    batch_id: str | None

    def read_cursor(self) -> Any: ...

    def note_progress(self, done: float, of: float | None) -> None: ...

    def checkpoint(self, cursor: Any, using: Any) -> None: ...


@dataclass(slots=True, eq=False)
class Job:
    # The `message_id` that `send` returned. Retries and replays keep it.
    id: str
    actor: str
    queue: str
    # From 1. A replay starts again at 1.
    attempt: int
    _tracker: Tracking = field(init=False, repr=False)

    @property
    def batch_id(self) -> str | None:
        """The batch that it belongs to or, for a `then` job, that it follows."""
        return self._tracker.batch_id

    @property
    def cursor(self) -> Any:
        """That of the last checkpoint, of this run or an earlier one. None before the first."""
        return self._tracker.read_cursor()

    def progress(self, done: float, of: float | None = None) -> None:
        """Say how far it is. This writes nothing itself, so it may be called in an inner loop."""
        self._tracker.note_progress(done, of)

    def checkpoint(self, cursor: Any, using: Any = None) -> None:
        """Save where it is, in that Session's transaction or the enclosing one."""
        self._tracker.checkpoint(cursor, using)

    def __str__(self) -> str:
        return f"{self.id} ({self.actor}) on {self.queue}"


@dataclass(slots=True, eq=False)
class Run:
    """One run of a job or, with no `job`, of a recurring task."""

    job: Job | None = None
    in_worker: bool = False
    replayed: bool = False
    # When it was queued or replayed, on the database's clock. Zero where that is not known.
    queued_at: float = 0
    calls_reset_hooks: bool = True
    # The stored settings that it has read, and the pooled connections that it has borrowed.
    settings: dict[str, str | None] = field(default_factory=dict)
    connections: WeakSet[Any] | None = None

    @property
    def is_from_a_queue(self) -> bool:
        """It may be delivered again, and the failed jobs will keep what it raises."""
        return self.in_worker or self.replayed


running: ContextVar[Run | None] = ContextVar("shop.running", default=None)
# The enclosing `shop.batch()`. A job starts with none, even if it runs at once.
open_batch: ContextVar[Any] = ContextVar("shop.batch", default=None)


def current_run() -> Run:
    return running.get() or Run()


def current_job() -> Job:
    """The job whose actor is running."""
    job = current_run().job
    if job is None:
        raise ShopError(
            "current_job() was called outside a job. An actor that is called directly is no job: "
            "use actor.send(). In a thread of the job's own, pass the job in."
        )
    return job
