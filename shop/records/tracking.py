"""What a running job tells of itself (progress, checkpoints), and what its record then gets."""

import hashlib
import json
import logging
import time
from functools import partial
from typing import Any

from shop.db.after_commit import after_commit
from shop.db.joining import Owner
from shop.errors import Interrupted
from shop.host.runtime import Runtime
from shop.host.transactions import owner_for, refuse_on_the_loop
from shop.jobs.job import JobFailure
from shop.jobs.options import is_number
from shop.jobs.outcomes import DONE, Attempt, Entry
from shop.jobs.reading import AllowedJob
from shop.jobs.values import Unstorable, dump_value, load_value

log = logging.getLogger("shop.worker")


class Tracker:
    """Keeps it all in memory, which is enough with no queue."""

    progress: tuple[float, float | None] | None = None
    # Once it is set, this decides the outcome, even if the actor has swallowed it.
    interruption: type[Interrupted] | None = None
    # When it last showed progress, on the monotonic clock.
    active_at = 0.0
    has_record = False
    batch_id: str | None = None
    failure: JobFailure | None = None
    _cursor: str | None = None
    _cursor_at_start: str | None = None
    # The crash before this attempt, which its worker could not write.
    _unwritten: tuple[Attempt, ...] = ()
    _fresh_starts = 0
    _may_start_afresh = True
    _tried_before = 0.0

    def __init__(self, runtime: Runtime, job: AllowedJob) -> None:
        self.runtime = runtime
        self._names = (job.id, job.queue, job.actor)
        self._started_at = time.time()
        asked = job.declared.keep_in(runtime.config)
        self.keep, self._is_kept_by_default = asked or 0, asked is None
        job.track_with(self)

    def read_cursor(self) -> Any:
        return load_value(self._cursor)

    def note_progress(self, done: float, of: float | None) -> None:
        if not (
            is_number(done) and (of is None or is_number(of)) and abs(done) + abs(of or 0) < 1e18
        ):
            raise Unstorable("job.progress takes numbers, as in job.progress(3, of=10).")
        self.progress, self.active_at = (done, of), time.monotonic()

    def checkpoint(self, cursor: Any, using: Any) -> None:
        refuse_on_the_loop("job.checkpoint()")
        text, owner = dump_value(cursor, "cursor"), owner_for(self.runtime, using)
        self._save(text, owner)
        self.active_at = time.monotonic()
        if owner is None:
            self._note_saved(text)
        else:
            after_commit(owner, partial(self._note_saved, text))

    def _save(self, cursor: str, owner: Owner | None) -> None:
        pass

    def _note_saved(self, cursor: str) -> None:
        self._cursor = cursor

    @property
    def has_a_cursor(self) -> bool:
        return self._cursor is not None

    @property
    def has_got_further(self) -> bool:
        return self._cursor != self._cursor_at_start

    @property
    def starts_afresh(self) -> bool:
        return self.has_got_further and self._may_start_afresh

    @property
    def progress_text(self) -> str | None:
        return self.progress and json.dumps(self.progress)

    def seconds_trying(self) -> float:
        """Since its first attempt, or since it last got further."""
        return 0 if self.starts_afresh else self._tried_before + time.time() - self._started_at

    def entry(self, outcome: str, reason: str | None = None, exception: str | None = None) -> Entry:
        """For a job that has not ended, or has gone to the failed jobs."""
        attempt = Attempt(self._started_at, time.time(), outcome, reason, exception)
        given = {"reason": reason, "progress": self.progress_text, "batch_id": self.batch_id}
        values: dict[str, Any] = {name: value for name, value in given.items() if value}
        values |= {"started_at": self._started_at, **self._as_sent()}
        entry = Entry(
            *self._names, values, trying_for=self.seconds_trying(), exists=self.has_record
        )
        entry.attempts = (*self._unwritten, attempt)
        return entry

    def _as_sent(self) -> dict[str, Any]:
        return {"sent_at": self._started_at}

    def entry_of_failure(self, outcome: str, reason: str | None, exception: str | None) -> Entry:
        entry = self.entry(outcome, reason, exception)
        entry.values["cursor_at_failure"] = digest_of(self._cursor)
        entry.values["fresh_starts"] = self._fresh_starts
        return entry

    def last_entry(
        self,
        job: AllowedJob,
        state: str,
        result: object = None,
        reason: str | None = None,
        exception: str | None = None,
    ) -> Entry | None:
        if not (self.keep or self.has_record):
            return None
        stored = None
        if self.keep and not self._is_kept_by_default and state == DONE and result is not None:
            try:
                stored = dump_value(result, "result")
            except Exception as error:
                reason = (
                    str(error) if isinstance(error, Unstorable) else "The result cannot be stored."
                )
                log.warning("Job %s is done. %s", job, reason)
        entry = self.entry(state, reason, exception)
        entry.state, entry.keep = state, self.keep
        entry.values |= {"attempts": job.attempt, "description": job.description}
        entry.values |= {"result": stored, "reason": reason}
        return entry


def digest_of(cursor: str | None) -> str | None:
    return cursor and hashlib.sha256(cursor.encode()).hexdigest()
