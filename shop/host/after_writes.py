"""What is owed while the host's Session has uncommitted writes: a plain `send`, and what follows.

The job must not start before that transaction ends, and is sent whichever way it ends. So it is
written in that transaction where it can be, and on its own if that does not commit. A later send,
cancel or checkpoint takes its turn behind it.
"""

import gc
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass
from functools import partial

from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session

from shop.db.after_commit import after_commit, after_transaction, awaits_the_commit, call_all
from shop.db.database import Database
from shop.db.dialects import is_doomed
from shop.db.joining import Owner
from shop.host.other_sessions import overlook_present_writes, sessions_with_writes

# It writes in that Session's transaction or, given None, in one of its own.
Write = Callable[[Session | None], object]


@dataclass(eq=False)
class _Debt:
    database: Database
    write: Write
    is_committed: bool = False

    def note_committed(self) -> None:
        self.is_committed = True


class _Debts:
    """Those that wait for one Session's transaction, the oldest first."""

    def __init__(self, session: Session) -> None:
        self.owed: list[_Debt] = []
        self.session = weakref.ref(session)
        self.thread = threading.get_ident()
        self._transaction = weakref.ref(session.get_transaction() or session.begin())
        # A Session that is dropped, or still open at the exit, announces no end.
        self._last_resort = weakref.finalize(session, self._when_abandoned)
        after_transaction(session, self._pay)
        _debts.set(self)

    def catch_up(self) -> bool:
        """Write in the Session all that it lacks, as after a savepoint's rollback. False if not."""
        session, database = self.session(), self.owed[-1].database
        if not (session and self._is_under_way_in(session) and _can_join(database, session)):
            return False
        written = len(self.owed)
        while written and not awaits_the_commit(session, self.owed[written - 1].note_committed):
            written -= 1
        for debt in self.owed[written:]:
            if debt.database is not database:
                return False
            debt.write(session)
            after_commit(session, debt.note_committed)
        return True

    def _is_under_way_in(self, session: Session) -> bool:
        """The callbacks of a commit come when the transaction is over, and before `_pay`."""
        return session.in_transaction() and session.get_transaction() is self._transaction()

    def pay_if_dropped(self) -> None:
        self._last_resort.detach()
        # A Session is a cycle, so only a collection tells.
        gc.collect()
        if session := self.session():
            self._last_resort = weakref.finalize(session, self._when_abandoned)
        else:
            self._pay()

    def _pay(self) -> None:
        self._last_resort.detach()
        owed, self.owed = [each for each in self.owed if not each.is_committed], []
        if owed and (writers := sessions_with_writes()):
            (_open_debts() or _Debts(writers[0])).owed.extend(owed)
        else:
            call_all([partial(each.write, None) for each in owed])

    def _when_abandoned(self) -> None:
        if session := self.session():
            session.close()
        else:
            # Not in the collector's thread, which may hold any lock.
            threading.Thread(target=self._pay).start()


_debts: ContextVar[_Debts | None] = ContextVar("shop.debts", default=None)


def _open_debts() -> _Debts | None:
    debts = _debts.get()
    is_open = debts and debts.owed and debts.session() and debts.thread == threading.get_ident()
    return debts if is_open else None


def _can_join(database: Database, session: Session) -> bool:
    """Not while another Session has writes, as the job must wait for those too."""
    with suppress(UnboundExecutionError):
        engine = session.get_bind().engine
        return (
            session.is_active
            and database.is_same_as(engine)
            and not engine.dialect.is_async
            and set(sessions_with_writes()) <= {session}
            and not session.connection()._is_autocommit_isolation()
            and not is_doomed(session.connection())
        )
    return False


def is_anything_owed() -> bool:
    return _open_debts() is not None


def write_after_the_hosts(database: Database, write: Write) -> None:
    """At once, if no Session has uncommitted writes."""
    if (debts := _open_debts()) is None:
        if not (writers := sessions_with_writes()):
            write(None)
            return
        debts = _Debts(writers[0])
    debts.owed.append(_Debt(database, write))
    try:
        debts.catch_up()
    except BaseException:
        # The caller hears that it failed, so it must not happen later.
        del debts.owed[-1:]
        raise


def write_in_turn(database: Database, write: Write) -> None:
    """At once, if nothing is owed."""
    if is_anything_owed():
        write_after_the_hosts(database, write)
    else:
        write(None)


def commits_all_that_is_owed(owner: Owner) -> bool:
    if (debts := _open_debts()) is None:
        return True
    session = debts.session()
    return bool(session and debts.catch_up() and owner in (session, session.connection()))


def left_unpaid_in(context: Context) -> Callable[[], None] | None:
    """For the end of a job, which is not done until what it has sent exists."""
    debts = context.get(_debts)
    return debts.pay_if_dropped if debts and debts.owed else None


def begin_a_request() -> None:
    """A Session that an earlier one has left open holds back none of this one's jobs."""
    overlook_present_writes()
    if _debts.get():
        _debts.set(None)


def end_a_request() -> None:
    if debts := _open_debts():
        debts.pay_if_dropped()
