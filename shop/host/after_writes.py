"""What is owed while the host's Session has uncommitted writes: a plain `send`, and what follows.

The job must not start before that transaction ends, and is sent whichever way it ends. So it is
written in that transaction just before the commit, or else on its own afterwards. A later send,
cancel or checkpoint waits too, in order.
"""

import gc
import logging
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection, event
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session

from shop.db.after_commit import after_commit, after_transaction, awaits_the_commit
from shop.db.database import Database
from shop.db.dialects import is_doomed, is_streaming
from shop.db.joining import Owner
from shop.host.other_sessions import HostTransaction, our_transactions, transaction_of, writers

log = logging.getLogger("shop.jobs")

# It writes in that Session's transaction or, given None, in one of its own.
Write = Callable[[Session | None], object]


@dataclass(eq=False)
class Debt:
    database: Database
    write: Write
    # It must see what others have committed since the host's transaction began.
    looks_afresh: bool = False
    is_committed: bool = False

    def note_committed(self) -> None:
        self.is_committed = True


class Debts:
    """Those that wait for one transaction, the oldest first."""

    def __init__(self, transaction: HostTransaction) -> None:
        session = transaction.session()
        assert session
        self.owed: list[Debt] = []
        self._transaction, transaction.debts = transaction, self
        # A Session that is dropped, or still open at the exit, announces no end.
        self._last_resort = weakref.finalize(session, self._when_abandoned)
        after_transaction(session, self._pay)

    def __bool__(self) -> bool:
        return bool(self.owed)

    def add(self, debt: Debt) -> None:
        self.owed.append(debt)
        # From a listener of the commit's own flush.
        if self._transaction.is_committing:
            self.write_in_the_session()

    def write_in_the_session(self, all_of_them: bool = False) -> bool:
        """Those that it lacks, as far as they can be. False if any is left."""
        session, database = self._transaction.session(), self.owed[0].database
        if not (session and self._transaction.is_open and _can_join(database, session)):
            return False
        written = len(self.owed)
        while written and not awaits_the_commit(session, self.owed[written - 1].note_committed):
            written -= 1
        for debt in self.owed[written:]:
            if debt.database is not database or (debt.looks_afresh and not all_of_them):
                return False
            debt.write(session)
            after_commit(session, debt.note_committed)
        return True

    def are_in(self, owner: Owner) -> bool:
        return transaction_of(owner) is self._transaction

    def pay_if_dropped(self) -> None:
        self._last_resort.detach()
        # A Session is a cycle, so only a collection tells.
        gc.collect()
        if session := self._transaction.session():
            self._last_resort = weakref.finalize(session, self._when_abandoned)
        else:
            self._pay()

    def _pay(self) -> None:
        self._last_resort.detach()
        owed, self.owed = [each for each in self.owed if not each.is_committed], []
        session = self._transaction.session()
        if not owed:
            return
        if (debts := _debts_to_wait_behind()) is not None:
            debts.owed.extend(owed)
        elif session and isinstance(session.bind, Connection) and session.bind.in_transaction():
            after_transaction(session.bind, partial(_write_each, owed))
        else:
            _write_each(owed)

    def _when_abandoned(self) -> None:
        if session := self._transaction.session():
            session.close()
        else:
            # Not in the collector's thread, which may hold any lock.
            threading.Thread(target=self._pay).start()


def _write_each(owed: Sequence[Debt]) -> None:
    """It stops at a failure, so that no checkpoint is saved past a job that was not sent."""
    for done, debt in enumerate(owed):
        try:
            debt.write(None)
        except Exception as error:
            text = "%d write(s) of jobs, which waited for a transaction, were not made: %s"
            log.error(text, len(owed) - done, type(error).__name__)
            raise


def _can_join(database: Database, session: Session) -> bool:
    """Whether this Session's commit is the real one, and the only one to wait for."""
    with suppress(UnboundExecutionError):
        bind = session.get_bind()
        if isinstance(bind, Connection) or bind.dialect.is_async or not database.is_same_as(bind):
            return False
        if not session.is_active or writers(besides=session):
            return False
        connection = session.connection()
        return not (
            connection._is_autocommit_isolation()
            or is_doomed(connection)
            or is_streaming(connection)
        )
    return False


@event.listens_for(Session, "before_commit")
def _write_before_the_commit(session: Session) -> None:
    if (transaction := transaction_of(session)) and not session.in_nested_transaction():
        transaction.is_committing = True
        if transaction.debts:
            transaction.debts.write_in_the_session()


def _open_debts() -> Debts | None:
    return next((each.debts for each in our_transactions() if each.debts and each.session()), None)


def _debts_to_wait_behind() -> Debts | None:
    return _open_debts() or (Debts(found[0]) if (found := writers()) else None)


def wait_for_the_hosts_writes(debt: Debt) -> bool:
    """False if there are none. The caller then writes at once."""
    if (debts := _debts_to_wait_behind()) is not None:
        debts.add(debt)
    return debts is not None


def wait_if_anything_is_owed(debt: Debt) -> bool:
    if debts := _open_debts():
        debts.add(debt)
    return debts is not None


def bring_debts_into(owner: Owner) -> bool:
    """Before a later write in that transaction. False if something is still owed elsewhere."""
    debts = _open_debts()
    return debts is None or (debts.are_in(owner) and debts.write_in_the_session(all_of_them=True))


def pay_for_dropped_sessions(transactions: Sequence[HostTransaction]) -> None:
    """At the end of a job or a request."""
    for each in transactions:
        if each.debts:
            each.debts.pay_if_dropped()
