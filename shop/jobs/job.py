"""A job as its actor may see it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from shop.errors import ShopError
from shop.host.run import current_run


class JobFailure(NamedTuple):
    job_id: str
    reason: str
    # The dotted name of the exception's class. None if there was none, as after crashes.
    error: str | None


class Tracking(Protocol):
    batch_id: str | None
    failure: JobFailure | None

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
    def failure(self) -> JobFailure | None:
        """In an `on_failure` job, what it was sent for."""
        return self._tracker.failure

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


def current_job() -> Job:
    """The job whose actor is running."""
    job = current_run().job
    if job is None:
        raise ShopError(
            "current_job() was called outside a job. An actor that is called directly is no job: "
            "use actor.send(). In a thread of the job's own, pass the job in."
        )
    return job
