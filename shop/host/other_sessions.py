"""Which of the host's Sessions have writes that are not committed yet.

A job that is sent meanwhile must wait for them, and `shop.transaction()` would not commit them.
"""

import os
import re
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Engine, event
from sqlalchemy.orm import Session, SessionTransaction

from shop.db.dialects import is_doomed, is_streaming
from shop.errors import Refused
from shop.host.run import running
from shop.host.sessions import filled_scopes

if TYPE_CHECKING:
    from shop.db.database import Database
    from shop.host.after_writes import Debts

_WRITING = re.compile(
    r"""(\s | --[^\n]* | /\*.*?\*/)*+
    ( (insert|update|delete|replace|merge|call)\b
    | with\b .*? \b(insert\s+into | delete\s+from | update\s+\S+\s+(as\s+)?(\w+\s+)?set)\b )""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
_ATTRIBUTE = "_shop_transaction"


class WrongSession(Refused):
    def __init__(self) -> None:
        super().__init__(
            "Another Session wrote inside shop.transaction(), which commits only its own Session "
            "and its jobs. So nothing was committed. To tie a job to your Session, leave the block "
            "out: call actor.using(db.session).send(...), then db.session.commit()."
        )


@dataclass(eq=False)
class HostTransaction:
    session: weakref.ref[Session]
    # Looked up at each call, as gevent replaces it.
    thread: int = field(default_factory=lambda: threading.get_ident())
    # A forked child inherits this object, and not the transaction.
    process: int = field(default_factory=os.getpid)
    writes: int = 0
    written_to: set[Engine] = field(default_factory=set)
    is_committing: bool = False
    # The changes that an earlier request has left in it.
    overlooked: set[object] = field(default_factory=set)
    debts: "Debts | None" = None

    @property
    def is_open(self) -> bool:
        return getattr(self.session(), _ATTRIBUTE, None) is self

    def _engines_changed(self, session: Session) -> set[Engine]:
        """With those that its next flush will write to."""
        kinds = set(map(type, (*session.new, *session.deleted, *session.dirty)))
        return self.written_to | {session.get_bind(each).engine for each in kinds}

    def can_take_jobs_of(self, database: "Database", session: Session) -> bool:
        """Whether its Session's commit is the real one, and the only one to wait for."""
        try:
            bind = session.get_bind()
            engines = {bind.engine, *self._engines_changed(session)}
        except Exception:
            # It has no default bind, or chooses one by a rule of its own, as for shards.
            return False
        if isinstance(bind, Connection) or bind.dialect.is_async or not database.is_same_as(bind):
            return False
        if len(engines) > 1 or writers(besides=session) or not (self.is_open and session.is_active):
            return False
        connection = session.connection()
        return not (
            connection._is_autocommit_isolation()
            or is_doomed(connection)
            or is_streaming(connection)
        )

    def changes(self) -> set[object]:
        session = self.session()
        if session is None or not self.is_open:
            return set()
        changed = (each for each in session.dirty if session.is_modified(each))
        changes: set[object] = {*map(id, (*session.new, *session.deleted, *changed))}
        return (changes | {f"{self.writes}"}).difference({"0"}, self.overlooked)


@dataclass
class _Block:
    database: "Database"
    ours: Session
    intruders: set[Session] = field(default_factory=set)


# Those that were begun in this context. Some may have ended.
_begun: ContextVar[tuple[HostTransaction, ...]] = ContextVar("shop.sessions", default=())
_block: ContextVar[_Block | None] = ContextVar("shop.block", default=None)


def transaction_of(owner: Session | Connection) -> HostTransaction | None:
    return getattr(owner, _ATTRIBUTE, None)


def _all_begun() -> tuple[HostTransaction, ...]:
    """A job keeps its own, as each `asyncio.to_thread` of an async one has a context apart."""
    run = running.get()
    return run.transactions if run and run.is_from_a_queue else _begun.get()


def our_transactions() -> list[HostTransaction]:
    """Not those of another thread, unless it has left its Session to this one."""
    thread = threading.get_ident()
    return [
        each
        for each in _all_begun()
        if each.process == os.getpid()
        and (each.thread == thread or any(each.session() is ours for _, ours in filled_scopes()))
    ]


def _changes_by_session() -> dict[Session, set[object]]:
    return {
        session: changes
        for each in our_transactions()
        if (session := each.session()) and (changes := each.changes())
    }


def writers(besides: Session | None = None) -> list[HostTransaction]:
    return [e for e in our_transactions() if e.session() is not besides and e.changes()]


def overlook_what_is_left() -> None:
    """A Session that an earlier request has left open holds back none of the next one's jobs."""
    for each in our_transactions():
        each.overlooked |= each.changes()
        each.debts = None


@contextmanager
def refusing_other_writers(database: "Database", ours: Session) -> Iterator[None]:
    before, block = _changes_by_session(), _Block(database, ours)
    token = _block.set(block)
    try:
        yield
        # A change that is not flushed yet has sent no statement.
        for session, changes in _changes_by_session().items():
            if session is not ours and changes - before.get(session, set()):
                block.intruders.add(session)
        if block.intruders:
            raise WrongSession
    finally:
        _block.reset(token)
        if block.intruders:
            for session in (ours, *block.intruders):
                session.rollback()


@event.listens_for(Session, "after_transaction_create")
def _note_begin(session: Session, transaction: SessionTransaction) -> None:
    if transaction.parent is None:
        setattr(session, _ATTRIBUTE, begun := HostTransaction(weakref.ref(session)))
        kept = (*(each for each in _all_begun() if each.is_open or each.debts), begun)
        if (run := running.get()) and run.is_from_a_queue:
            run.transactions = kept
        else:
            _begun.set(kept)


@event.listens_for(Session, "after_transaction_end")
def _note_end(session: Session, transaction: SessionTransaction) -> None:
    if transaction.parent is None:
        setattr(session, _ATTRIBUTE, None)


@event.listens_for(Session, "after_begin")
def _watch(session: Session, _transaction: SessionTransaction, connection: Connection) -> None:
    """On the connection, which also sees what passes the Session by."""
    setattr(connection, _ATTRIBUTE, getattr(session, _ATTRIBUTE, None))


# On the class, as to add a listener to each connection would cost more than its statements do.
@event.listens_for(Engine, "before_cursor_execute")
def _note_statement(
    connection: Connection, _cursor: Any, sql: str, _values: Any, context: Any, _many: bool
) -> None:
    begun: HostTransaction | None = getattr(connection, _ATTRIBUTE, None)
    if not (begun and (getattr(context, "is_crud", False) or _WRITING.match(sql))):
        return
    block, session = _block.get(), begun.session()
    if block and session not in (None, block.ours) and block.database.is_same_as(connection.engine):
        assert session
        block.intruders.add(session)
        raise WrongSession
    begun.written_to.add(connection.engine)
    begun.writes += not connection._is_autocommit_isolation()
