"""A batch while its block runs, as senders see it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection

from shop.batches import rows
from shop.brokers.codec import new_id
from shop.db.after_commit import after_commit
from shop.db.joining import Owner
from shop.errors import InvalidJob
from shop.host.runtime import Runtime
from shop.jobs.outcomes import CANCELLED


@dataclass(eq=False)
class OpenBatch:
    id: str
    runtime: Runtime = field(repr=False)
    # The transaction in which the batch itself is written, and which its sends join.
    owner: Owner | None = field(repr=False)
    # False with no queue. Then these two are all that there is of it.
    is_stored: bool
    name: str | None = None
    actors: set[str] = field(default_factory=set)
    then: rows.Then = field(default_factory=rows.Then, repr=False)
    # An earlier run of this job has ended the block, and so has seen to `then`.
    is_a_repeat: bool = False
    # A checkpoint in the block has moved the job's cursor.
    has_got_further: bool = False
    is_owned: bool = False
    state: str = rows.OPEN
    counts: Counter[str] = field(default_factory=Counter)
    # Whoever last wrote in a transaction for it, with that transaction, and the one that made it.
    _last: tuple[Owner, Any] | None = field(default=None, repr=False)
    _made_in: Any = field(default=None, repr=False)

    _is_fresh: bool = False

    def id_for_a_job(self) -> str:
        """A batch that has closed takes no more, so a repeat that sends jobs gets a fresh one."""
        if self.is_a_repeat and not self._is_fresh:
            self.id, self._is_fresh, self.is_owned = new_id(), True, False
        return self.id

    def admit(self, connection: Connection, is_late: bool) -> None:
        """A late job's `send` has returned, so the sweep cancels it and nobody is refused."""
        if self._is_fresh and not self.is_owned:
            rows.create(connection, self.id, self.then, self.name)
        if not is_late and rows.state_of(connection, self.id) == CANCELLED:
            raise InvalidJob(
                "This batch was cancelled, or stayed open for an hour after its last send. "
                "It takes no more jobs."
            )

    def check_owner(self, owner: Owner | None) -> None:
        awaited = self.owner or self.unfinished_sender()
        if owner is not None and awaited not in (None, owner):
            raise InvalidJob(
                "A batch's jobs can be in one open transaction at a time. Commit the other."
            )

    def can_be_changed_in(self, owner: Owner | None) -> bool:
        """Not from another transaction than its own, which could only wait for that one."""
        return self.unfinished_sender() in (None, owner) or not (owner or self.is_uncommitted)

    def note_made(self) -> None:
        self.note_owner(self.owner)
        self._made_in = self._last and self._last[1]

    def give_to(self, connection: Connection, job_id: str) -> None:
        rows.give_to(connection, self.id, job_id)
        rows.note_actors(connection, self.id, self.actors)

    def note_given_away(self, owner: Owner | None) -> None:
        """A checkpoint in that transaction has given it to its job."""
        given = self.id

        def note_committed() -> None:
            self.is_owned = self.id == given

        self.note_owner(owner)
        note_committed() if owner is None else after_commit(owner, note_committed)

    def note_owner(self, owner: Owner | None) -> None:
        if owner is not None and (transaction := owner.get_transaction()):
            self._last = (owner, transaction)

    @property
    def is_uncommitted(self) -> bool:
        return bool(self._made_in and self._made_in.is_active)

    def unfinished_sender(self) -> Owner | None:
        """One whose jobs are not committed yet. The batch cannot be sealed before they are."""
        return self._last[0] if self._last and self._last[1].is_active else None

    def count(self, state: str) -> None:
        self.counts[state] += 1
