"""A batch while its block runs, as senders see it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection

from shop.errors import InvalidJob
from shop.jobs.runtime import Runtime
from shop.jobs.transactions import Owner
from shop.records import batches
from shop.records.store import CANCELLED


@dataclass(eq=False)
class OpenBatch:
    id: str
    runtime: Runtime = field(repr=False)
    # The transaction in which the batch itself is written, and which its sends join.
    owner: Owner | None = field(repr=False)
    # False with no queue. Then these two are all that there is of it.
    is_stored: bool
    state: str = batches.OPEN
    counts: Counter[str] = field(default_factory=Counter)
    # Another transaction that has sent some of its jobs, with the one that its owner was in.
    _other: tuple[Owner, Any] | None = field(default=None, repr=False)

    def admit(self, connection: Connection) -> None:
        if batches.state_of(connection, self.id) == CANCELLED:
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

    def note_owner(self, owner: Owner | None) -> None:
        if owner is not None and owner is not self.owner:
            self._other = (owner, owner.get_transaction())

    def unfinished_sender(self) -> Owner | None:
        """One whose jobs are not committed yet. The batch cannot be sealed before they are."""
        return self._other[0] if self._other and self._other[1].is_active else None

    def count(self, state: str) -> None:
        self.counts[state] += 1
