"""What passes between a queue and those who send to it or take from it."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from shop.brokers.codec import job_id_in

# A job that was held in this many crashes is next tried alone. Only a crash there fails it.
SUSPECT_CRASHES = 2
MAX_CRASHES = 3
# A job that `--stop-timeout` has cut short this often fails.
MAX_CUTS = 3
# One take stops at this size, unless its first job is larger.
TAKE_BYTES = 8 * 2**20

# How the `origin` of a replayed job begins.
REPLAY_PREFIX = "replay-"

# As they are stored. Normal is 0, so that one look in the index finds any job of the others.
NORMAL, HIGH, LOW = 0, 1, 2
PRIORITIES = {"high": HIGH, "normal": NORMAL, "low": LOW}
PRIORITY_NAMES = {number: name for name, number in PRIORITIES.items()}
RANKS = {number: rank for rank, number in enumerate(PRIORITIES.values())}

_OUR_ID = re.compile(rb"[0-9a-z-]{32,64}")


def origin_from(broker_id: bytes) -> str:
    """A broker's id for a job, in a form that fits the table whoever wrote it."""
    if _OUR_ID.fullmatch(broker_id):
        return broker_id.decode()
    return hashlib.sha256(broker_id).hexdigest()


class Line(NamedTuple):
    """The jobs of one queue that are claimed together: one range of the index."""

    lane: str = ""
    priority: int = NORMAL


class Outgoing(NamedTuple):
    id: str
    body: bytes
    delay: float = 0
    lane: str = ""
    unique_key: str | None = None
    # If this is empty, the table takes the actor and the id from the body.
    actor: str = ""
    # Seconds since 1970, in place of a delay.
    at: float = 0
    # It is to be found later, and so goes to no broker.
    stays_in_sql: bool = False
    order_key: str | None = None
    limit_key: str | None = None
    batch_id: str | None = None
    keyed_by: str = ""
    description: str | None = None
    priority: int = NORMAL
    # Seconds from when it first falls due or, in their place, since 1970.
    expires_in: float = 0
    expires_at: float = 0

    @property
    def is_due(self) -> bool:
        return not (self.delay or self.at)


@dataclass(slots=True, eq=False)
class Claim:
    """One holder's right to one job. `row_id` is 0 while the job is still on a broker."""

    body: bytes = field(repr=False)
    token: int
    row_id: int = 0
    origin: str | None = None
    attempts: int = 0
    crashes: int = 0
    queued_at: float = 0
    cuts: int = 0
    due_at: float = 0
    has_record: bool = False
    order_key: str | None = None
    limit_key: str | None = None
    batch_id: str | None = None
    # It is a suspect, whose first trial died together with its worker.
    must_be_alone: bool = False
    priority: int = NORMAL
    expires_at: float | None = None
    # When it was claimed, on the database's clock. Only a job that may expire is told.
    claimed_at: float | None = None
    lane: str = ""
    # The holds, by kind and name, of which this job tries whether they can end.
    probes: tuple[tuple[str, str], ...] = ()
    # What the broker needs for the acknowledgement.
    receipt: object = None
    # Its id, if that is known already. A cancel does not fetch the body.
    known_id: str = ""

    @property
    def job_id(self) -> str:
        self.known_id = self.known_id or job_id_in(self.body)
        return self.known_id

    @property
    def is_replay(self) -> bool:
        return self.origin is not None and self.origin.startswith(REPLAY_PREFIX)

    @property
    def has_had_mishaps(self) -> bool:
        return bool(self.attempts or self.crashes or self.cuts)

    @property
    def identity(self) -> str:
        """The same for every delivery of this job, and for no other job."""
        return self.origin or f"row-{self.row_id}-{self.queued_at:.6f}"


@dataclass(frozen=True)
class QueueCounts:
    """None where a broker cannot know."""

    waiting: int = 0
    delayed: int = 0
    running: int | None = 0
    oldest_seconds: float | None = 0


class Memory(NamedTuple):
    share_used: float = 0
    may_evict: bool = False


class Subscription(Protocol):
    """A worker's line to one queue of a broker, for one thread. Any call may raise."""

    def take(self, limit: int) -> list[Claim]:
        """Jobs, without waiting for any. One that was delivered before has a crash."""

    def acknowledge(self, claims: Sequence[Claim]) -> None: ...

    def keep_alive(self) -> None: ...

    def close(self) -> None:
        """Never raises. What was not acknowledged is delivered again."""


class ServerBroker(Protocol):
    """Of one queue on Redis or RabbitMQ. Its methods raise `Unavailable` within ten seconds."""

    def publish(self, jobs: Sequence[Outgoing]) -> None: ...

    def counts(self) -> QueueCounts: ...

    def try_a_write(self) -> None: ...

    def memory(self) -> Memory: ...

    def risk_of_loss(self) -> str | None:
        """Why it might lose the jobs that it has accepted, and the remedy. It never raises."""

    def delayed_by_dramatiq(self) -> int:
        """Jobs that stock Dramatiq has left in the queue's `.DQ`."""

    def subscribe(self) -> Subscription: ...
