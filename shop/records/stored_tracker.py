"""The tracker of a job that came from a queue. It resumes, saves checkpoints and heeds a stop."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection

from shop.brokers.claims import Claim
from shop.brokers.sql import table
from shop.brokers.sql.history import KEPT_BY_DEFAULT
from shop.db.after_commit import after_commit
from shop.db.joining import Owner
from shop.errors import Cancelled, HandedBack, Interrupted, LostJob, Refused
from shop.host import switches
from shop.host.after_writes import after_what_is_owed, bring_debts_into
from shop.host.run import current_run
from shop.host.runtime import Runtime
from shop.host.switch_cache import SwitchCache
from shop.jobs.job import JobFailure
from shop.jobs.outcomes import Attempt, Entry
from shop.jobs.reading import AllowedJob
from shop.records import checkpoints
from shop.records.store import history_from
from shop.records.tracking import Tracker, digest_of

if TYPE_CHECKING:
    from shop.batches.open_batch import OpenBatch

# A page shows what became of the jobs that it has replayed, whatever else the shop keeps.
_REPLAYS_KEPT_FOR = 3600
# A cursor may differ at each run though the job gets nowhere, as an API's scroll token does. So
# it has the job's counts start afresh only this often, and for this long.
_MOST_FRESH_STARTS, _FRESH_STARTS_FOR = 20, 7 * 86400


@dataclass(frozen=True)
class WorkerState:
    """What a job needs to know of the worker that runs it."""

    switches: SwitchCache
    is_stopping: Callable[[], bool] = lambda: False
    calls_reset_hooks: bool = True
    # The lanes of the actors that fill all of its threads. It starts no more of their jobs.
    crowding: set[str] = field(default_factory=set)


class StoredTracker(Tracker):
    """Saves its checkpoints under a claim."""

    # Its record says that it is over: a broker has delivered it once more.
    had_ended = False
    # The block of `shop.batch()` that the job is in, and those that this run has ended.
    open_batch: "OpenBatch | None" = None
    closed_batches: frozenset[str] = frozenset()
    _was_asked_to_stop = False

    def __init__(
        self, runtime: Runtime, job: AllowedJob, claim: Claim, worker: WorkerState
    ) -> None:
        super().__init__(runtime, job)
        self._claim = claim
        self._worker = worker
        self._sent_at = job.sent_at or None
        self.batch_id = claim.batch_id
        if self._is_kept_by_default:
            self.keep = KEPT_BY_DEFAULT

    @property
    def job_id(self) -> str:
        return self._names[0]

    @property
    def token(self) -> int:
        return self._claim.token

    @property
    def _columns(self) -> dict[str, str]:
        return dict(zip(("job_id", "queue", "actor"), self._names, strict=True))

    def _as_sent(self) -> dict[str, Any]:
        claim = self._claim
        sent_at = (claim.is_replay and self._sent_at) or claim.queued_at or self._sent_at
        return {"sent_at": sent_at, "priority": claim.priority}

    def needs_only_its_row(self, job: AllowedJob) -> bool:
        """Whether that has all for its record. One that never left its broker gets none."""
        if not self._is_kept_by_default or self.has_record or self.progress:
            return False
        # A row from a broker has no description, and no row has the wording of ours.
        actor, claim = job.declared, self._claim
        is_described = "describe" in actor.options and not claim.origin
        return not (actor.describe and claim.row_id) or is_described

    def last_entry(self, *arguments: Any, **options: Any) -> Entry | None:
        if entry := super().last_entry(*arguments, **options):
            entry.may_come_again = self.has_a_cursor and self._claim.origin is not None
        return entry

    def resume(self) -> None:
        """Take the record over. A job that has got further since it failed counts afresh."""
        claim = self._claim
        record, is_afresh = self.runtime.queues.database.atomically(self._take_over)
        self.has_record, self.had_ended = True, record.state is not None
        self._cursor = self._cursor_at_start = record.cursor_value
        self.batch_id = self.batch_id or record.batch_id
        if record.replay_id:
            self.keep = max(self.keep, _REPLAYS_KEPT_FOR)
        self.failure = record.failure and JobFailure(*json.loads(record.failure))
        if claim.crashes > sum(each.started_at is None for each in history_from(record.history)):
            self._unwritten = (Attempt(None, None, "crashed"),)
        self._started_at, self._fresh_starts = time.time(), record.fresh_starts
        self._may_start_afresh = _has_a_fresh_start_left(record)
        if is_afresh:
            self.count_afresh()
        elif record.trying_since:
            self._tried_before = record.moment - record.trying_since

    def count_afresh(self) -> None:
        claim = self._claim
        self._fresh_starts += claim.has_had_mishaps
        claim.attempts = claim.crashes = claim.cuts = 0

    def _take_over(self, connection: Connection) -> tuple[Any, bool]:
        record = checkpoints.stamp(connection, self._columns, self._claim.token)
        self._require_the_claim(connection)
        digest = digest_of(record.cursor_value)
        if is_afresh := digest != record.cursor_at_failure and _has_a_fresh_start_left(record):
            fresh_starts = record.fresh_starts + self._claim.has_had_mishaps
            checkpoints.note_afresh(connection, record.job_id, digest, fresh_starts)
            table.count_afresh(connection, self._claim)
        return record, is_afresh

    def holds_the_job(self, connection: Connection) -> bool:
        return not self._claim.row_id or table.is_held(connection, self._claim)

    def _require_the_claim(self, connection: Connection) -> None:
        if not self.holds_the_job(connection):
            self._interrupt(LostJob)

    def _save(self, cursor: str, owner: Owner | None) -> None:
        """A cursor that was committed ahead of the jobs sent before it could lose them."""
        opened = self.open_batch
        if opened:
            opened.has_got_further |= cursor != self._cursor
        write = partial(self._write_cursor, cursor, opened)
        if owner is None:
            if not after_what_is_owed(self.runtime.database, write):
                write(None)
        elif bring_debts_into(owner, all_of_them=True):
            write(owner)
        else:
            raise Refused(
                "job.checkpoint() would commit ahead of jobs that were sent before it, and that "
                "wait for a Session's uncommitted writes. Commit that Session first."
            )

    def _write_cursor(self, cursor: str, opened: "OpenBatch | None", owner: Owner | None) -> None:
        takes_it = opened and not opened.is_owned and opened.can_be_changed_in(owner)

        def save(connection: Connection) -> None:
            if not checkpoints.save_cursor(
                connection, self._columns, self.token, cursor, self.has_record
            ):
                self._interrupt(LostJob)
            if opened and takes_it:
                opened.give_to(connection, self.job_id)
            if owner is None:
                self._check_claim_and_stop(connection)

        is_plain = owner is None and self._claim.row_id and not takes_it
        if is_plain and checkpoints.try_to_save(
            self.runtime.queues.database, self._columns, self._claim, cursor, self.has_record
        ):
            return self._note_the_record()
        self.runtime.queues.change(owner, save)
        if opened and takes_it:
            opened.note_given_away(owner)
        if owner is None:
            self._note_the_record()
        else:
            after_commit(owner, self._note_the_record)
            # On a connection of ours, as the caller's may see the tables as they once were.
            with self.runtime.queues.database.read() as connection:
                self._check_claim_and_stop(connection)

    def _note_the_record(self) -> None:
        self.has_record = True

    def _check_claim_and_stop(self, connection: Connection) -> None:
        self._require_the_claim(connection)
        self._was_asked_to_stop = self._stop_applies(
            switches.time_of(connection, switches.STOP, self.job_id)
        )

    def _note_saved(self, cursor: str) -> None:
        self._cursor = cursor
        self.stop_if_asked()
        if self._worker.is_stopping():
            self._interrupt(HandedBack)

    def note_progress(self, done: float, of: float | None) -> None:
        super().note_progress(done, of)
        self.stop_if_asked()

    def is_asked_to_stop(self) -> bool:
        stops = self._worker.switches.current().stops
        return self._was_asked_to_stop or bool(stops and self._stop_applies(stops.get(self.job_id)))

    def stop_if_asked(self) -> None:
        if self.is_asked_to_stop():
            self._interrupt(Cancelled)

    def _stop_applies(self, asked_at: float | None) -> bool:
        """A replay overrules a request to stop that came before it."""
        claim = self._claim
        return asked_at is not None and not (claim.is_replay and asked_at < claim.queued_at)

    def _interrupt(self, kind: type[Interrupted]) -> None:
        self.interruption = kind
        raise kind


def tracker_in(runtime: Runtime) -> StoredTracker | None:
    """That of the job which is running here, if it came from that shop's queue."""
    tracker = job._tracker if (job := current_run().job) else None
    return tracker if isinstance(tracker, StoredTracker) and tracker.runtime is runtime else None


def _has_a_fresh_start_left(record: Any) -> bool:
    is_young = record.moment - record.first_resumed_at < _FRESH_STARTS_FOR
    return bool(is_young and record.fresh_starts < _MOST_FRESH_STARTS)
