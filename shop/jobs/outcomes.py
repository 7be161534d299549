"""What becomes of a job after an attempt or a cancel, with all that is to be written of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

WAITING, DELAYED, RUNNING = "waiting", "delayed", "running"
DONE, FAILED, CANCELLED = "done", "failed", "cancelled"
STATES = (WAITING, DELAYED, RUNNING, DONE, FAILED, CANCELLED)


class Attempt(NamedTuple):
    # None for one whose worker crashed.
    started_at: float | None
    ended_at: float | None
    outcome: str
    reason: str | None = None
    exception: str | None = None


@dataclass(slots=True)
class Entry:
    """What is to be written to one job's record."""

    job_id: str
    queue: str
    actor: str
    # By column. The others stay as they are.
    values: dict[str, Any]
    # Set once the job has ended. FAILED only with no queue, as the failed table has it otherwise.
    state: str | None = None
    # For how many seconds the record is kept, and the job has been trying.
    keep: float = 0
    trying_for: float = 0
    # The job may have a record already.
    exists: bool = True
    # A broker may deliver it once more, and it must then be known to have ended.
    may_come_again: bool = False
    # To be added to its history.
    attempts: Sequence[Attempt] = ()

    @property
    def is_added_to(self) -> bool:
        return bool(self.attempts and (self.state is None or self.keep))


@dataclass(frozen=True)
class Failure:
    queue: str
    actor: str
    description: str
    reason: str
    exception: str = ""
    # The exception's class, which tells apart failures that show the same generic reason.
    kind: str = ""
    subject: str | None = None
    # The dotted name of that class.
    error: str | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Outcome:
    # DONE, FAILED or CANCELLED, or WAITING for a job that goes back to the queue.
    state: str
    # What is written to its record.
    entry: Entry | None = None
    failure: Failure | None = None
    # Why it was cancelled.
    reason: str = ""
    # A job that waits again keeps its place, unless it has a delay. The changes are for its row.
    delay: float | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)
    # By their kind and name: for how many seconds each is to last, or None to end it.
    holds: Mapping[tuple[str, str], float | None] = field(default_factory=dict)
    # With no `entry`: its row is copied to the history, together with others.
    is_remembered: bool = False


# Done with no record, and done with the default one.
SUCCESS = Outcome(DONE)
REMEMBERED = Outcome(DONE, is_remembered=True)
# The job was not started, or counts as not started.
RELEASED = Outcome(WAITING)


def retry(delay: float | None, entry: Entry | None = None, **changes: Any) -> Outcome:
    return Outcome(WAITING, entry, delay=delay, changes=changes)
