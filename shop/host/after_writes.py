"""What is owed while the host's Session has uncommitted writes: a plain `send`, and what follows.

The job must not start before that transaction ends, and is sent whichever way it ends. So it is
written in that transaction just before the commit, or else on its own afterwards. A later send,
cancel or checkpoint waits too, in order.
"""

import gc
import logging
import os
import threading
import weakref
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from flask import appcontext_popped, has_app_context
from sqlalchemy import Connection, event
from sqlalchemy.orm import Session

from shop.db.after_commit import after_commit, after_transaction, awaits_the_commit
from shop.db.database import Database
from shop.db.error_codes import is_forbidden
from shop.db.joining import Owner
from shop.errors import Refused, Unavailable, chain_of
from shop.host.other_sessions import HostTransaction, our_transactions, transaction_of, writers

log = logging.getLogger("shop.jobs")

# It writes in that Session's transaction or, given None, in one of its own.
Write = Callable[[Session | None], object]


@dataclass(frozen=True)
class Keys:
    """The `unique` and `in_order` keys of the jobs that a write sends or cancels."""

    digests: Set[str | None] = frozenset()
    # True for a cancel, a replacement and a job that is `in_order`.
    order_matters: bool = False

    def clash_with(self, other: "Keys") -> bool:
        return (self.order_matters or other.order_matters) and any(self.digests & other.digests)


NO_KEYS = Keys()


@dataclass(eq=False)
class Debt:
    database: Database
    write: Write
    # It must see what others have committed since the host's transaction began.
    looks_afresh: bool = False
    keys: Keys = NO_KEYS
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
        self._payer: threading.Thread | None = None
        # A Session that is dropped, or still open at the exit, announces no end.
        self._last_resort = weakref.finalize(session, self._when_abandoned)
        after_transaction(session, self._pay)
        # Not sooner, as each job and request pays for a receiver.
        appcontext_popped.connect(_when_a_context_ends)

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
        if not (session and self._transaction.can_take_jobs_of(database, session)):
            return False
        written = len(self.owed)
        while written and not awaits_the_commit(session, self.owed[written - 1].note_committed):
            written -= 1
        fitting = takewhile(
            lambda debt: debt.database is database and (all_of_them or not debt.looks_afresh),
            self.owed[written:],
        )
        return written + _write_in(session, list(fitting)) == len(self.owed)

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

    def wait_for_the_payment(self) -> None:
        """Of a collected Session's debts. Briefly, as it may need a lock that the caller holds."""
        payer, self._payer = self._payer, None
        if payer:
            payer.join(1)

    def _pay(self) -> None:
        self._last_resort.detach()
        owed, self.owed = [each for each in self.owed if not each.is_committed], []
        session = self._transaction.session()
        if not (owed and self._transaction.process == os.getpid()):
            return
        if (debts := debts_to_wait_behind()) is not None:
            debts.owed.extend(owed)
        elif session and isinstance(session.bind, Connection) and session.bind.in_transaction():
            after_transaction(session.bind, partial(_write_each, owed))
        else:
            _write_each(owed)

    def _when_abandoned(self) -> None:
        # In a forked child, to close the Session would roll the parent's transaction back.
        if self._transaction.process != os.getpid():
            return
        if session := self._transaction.session():
            session.close()
        else:
            # Not in the collector's thread, which may hold any lock.
            (payer := threading.Thread(target=self._pay)).start()
            self._payer = payer


def _write_each(owed: Sequence[Debt]) -> None:
    """It stops at a failure, so that no checkpoint is saved past a job that was not sent."""
    for done, debt in enumerate(owed):
        try:
            debt.write(None)
        except Exception as error:
            text = "%d write(s) of jobs, which waited for a transaction, were not made: %s"
            log.error(text, len(owed) - done, type(error).__name__)
            raise


def _write_in(session: Session, debts: Sequence[Debt]) -> int:
    """Gives how many it has written: none, if the Session's role may not use our tables."""
    for debt in debts:
        # The first write shows whether it may.
        is_a_trial = debt is debts[0] and not debt.database.is_sqlite
        savepoint = session.connection().begin_nested() if is_a_trial else None
        try:
            debt.write(session)
        except Unavailable as error:
            if not (savepoint and any(map(is_forbidden, chain_of(error)))):
                raise
            savepoint.rollback()
            return 0
        if savepoint:
            savepoint.commit()
        after_commit(session, debt.note_committed)
    return len(debts)


@event.listens_for(Session, "before_commit")
def _write_before_the_commit(session: Session) -> None:
    if (transaction := transaction_of(session)) and not session.in_nested_transaction():
        transaction.is_committing = True
        if transaction.debts:
            transaction.debts.write_in_the_session()


def _open_debts() -> Debts | None:
    transactions = our_transactions()
    for each in transactions:
        if each.debts is not None:
            each.debts.wait_for_the_payment()
    return next((each.debts for each in transactions if each.debts and each.session()), None)


def debts_to_wait_behind() -> Debts | None:
    """None if no Session has uncommitted writes, and nothing is owed."""
    return _open_debts() or (Debts(found[0]) if (found := writers()) else None)


def after_what_is_owed(database: Database, write: Write, keys: Keys = NO_KEYS) -> bool:
    """False if nothing is owed. The write is then not made."""
    if debts := _open_debts():
        debts.add(Debt(database, write, looks_afresh=True, keys=keys))
    return debts is not None


def bring_debts_into(owner: Owner, all_of_them: bool = False) -> bool:
    """Before a later write in that transaction. False if something is still owed."""
    debts = _open_debts()
    return debts is None or (debts.are_in(owner) and debts.write_in_the_session(all_of_them))


def refuse_to_overtake(owner: Owner, keys: Keys) -> None:
    """For a send or a cancel in a transaction. The wrong job of that key could else survive."""
    debts = _open_debts()
    clashes = debts and any(keys.clash_with(each.keys) for each in debts.owed)
    if clashes and not bring_debts_into(owner, all_of_them=True):
        raise Refused(
            "This would commit ahead of an earlier send or cancel with the same key, which waits "
            "for a Session's uncommitted writes. Commit that Session first."
        )


def pay_for_dropped_sessions(transactions: Sequence[HostTransaction]) -> None:
    """At the end of a job or a request."""
    for each in transactions:
        if each.debts:
            each.debts.pay_if_dropped()


def _when_a_context_ends(_app: object, **_: object) -> None:
    if not has_app_context():
        pay_for_dropped_sessions(our_transactions())
