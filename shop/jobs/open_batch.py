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
    # Whoever last wrote in a transaction for it, with that transaction, and the one that made it.
    _last: tuple[Owner, Any] | None = field(default=None, repr=False)
    _made_in: Any = field(default=None, repr=False)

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

    def note_made(self) -> None:
        self.note_owner(self.owner)
        self._made_in = self._last and self._last[1]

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
