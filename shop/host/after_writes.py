"""A plain `send` while the host's Session has uncommitted writes.

The job must not start before that transaction ends, and is sent whichever way it ends. So it is
written in that transaction, and again on its own if that does not commit.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress

from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session

from shop.db.after_commit import after_commit, after_transaction
from shop.db.database import Database
from shop.db.dialects import is_doomed


def one_to_join(database: Database, sessions: Sequence[Session]) -> Session | None:
    """None if the job cannot be written in their transaction, and so must be sent after it."""
    with suppress(UnboundExecutionError):
        session, *others = sessions
        if not others and session.is_active and database.is_same_as(session.get_bind().engine):
            return None if is_doomed(session.connection()) else session
    return None


def send_after(session: Session, send: Callable[[], None], unless_it_commits: bool) -> None:
    owed = [send]

    def pay() -> None:
        # A Session that is dropped, or still open at the exit, announces no end.
        last_resort.detach()
        if owed:
            owed.pop()()

    last_resort = weakref.finalize(session, _when_abandoned, weakref.ref(session), owed)
    if unless_it_commits:
        after_commit(session, owed.clear)
    after_transaction(session, pay)


def _when_abandoned(reference: weakref.ref[Session], owed: list[Callable[[], None]]) -> None:
    if session := reference():
        session.close()
    elif owed:
        # Not in the collector's thread, which may hold any lock.
        threading.Thread(target=owed.pop()).start()
