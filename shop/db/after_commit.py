"""Work that waits for a caller's transaction, and is forgotten with it or with its savepoint."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import Connection, event
from sqlalchemy.orm import Session, SessionTransaction

from shop.db import sqlite
from shop.db.dialects import is_doomed
from shop.errors import Interrupted

Callback = Callable[[], object]
_ATTRIBUTE = "_shop_after_commit"


def after_commit(owner: Session | Connection, callback: Callback) -> None:
    """Call back once the commit is through. All are called, and then the first error is raised."""
    _pending_in(owner).callbacks.append(callback)


def after_transaction(owner: Session | Connection, callback: Callback) -> None:
    """Call back once the present transaction has ended, by a commit or by a rollback."""
    _pending_in(owner).in_any_case.append(callback)


def awaits_the_commit(owner: Session | Connection, callback: Callback) -> bool:
    """False once a savepoint's rollback has taken it."""
    return callback in reversed(_pending_in(owner).callbacks)


def _pending_in(owner: Session | Connection) -> "_Pending":
    pending: _Pending | None = getattr(owner, _ATTRIBUTE, None)
    if pending is None:
        pending = _InSession() if isinstance(owner, Session) else _InConnection(owner)
        setattr(owner, _ATTRIBUTE, pending)
    if not owner.in_transaction():
        owner.begin()
    return pending


def call_all(callbacks: list[Callback]) -> None:
    errors = []
    for callback in callbacks:
        try:
            callback()
        except (Exception, Interrupted) as error:
            errors.append(error)
    if errors:
        raise errors[0]


class _Pending:
    def __init__(self) -> None:
        self.callbacks: list[Callback] = []
        self.in_any_case: list[Callback] = []
        self._marks: list[int] = []

    def _savepoint_began(self, *_: Any) -> None:
        self._marks.append(len(self.callbacks))

    def _savepoint_ended(self, kept: bool) -> None:
        # A savepoint without a mark is older than the first callback.
        mark = self._marks.pop() if self._marks else 0
        if not kept:
            del self.callbacks[mark:]

    def _take(self, committed: bool) -> list[Callback]:
        taken = self.callbacks * committed + self.in_any_case
        self.callbacks, self.in_any_case, self._marks = [], [], []
        return taken


class _InSession(_Pending):
    _committed = False
    _doomed = False

    def began(self, _session: Session, transaction: SessionTransaction) -> None:
        if transaction.nested:
            self._savepoint_began()

    def committing(self, session: Session) -> None:
        self._doomed = (
            bool(self.callbacks)
            and session.get_bind().dialect.name == "postgresql"
            and is_doomed(session.connection())
        )

    def committed(self, _session: Session) -> None:
        self._committed = not self._doomed

    def ended(self, _session: Session, transaction: SessionTransaction) -> None:
        committed, self._committed = self._committed, False
        if transaction.nested:
            self._savepoint_ended(committed)
        elif transaction.parent is None:
            call_all(self._take(committed))


def _pass_on(method: Callable[..., None], session: Session, *details: Any) -> None:
    if pending := getattr(session, _ATTRIBUTE, None):
        method(pending, session, *details)


# On the class. To add them to a Session is slow, and is refused while it is calling its listeners.
_LISTENERS: dict[str, Callable[..., None]] = {
    "after_transaction_create": _InSession.began,
    "before_commit": _InSession.committing,
    "after_commit": _InSession.committed,
    "after_transaction_end": _InSession.ended,
}
for _name, _method in _LISTENERS.items():
    # Ahead of the host's listeners: if one of those raised, we would not hear of the commit.
    event.listen(Session, _name, partial(_pass_on, _method), insert=_name == "after_commit")


class _InConnection(_Pending):
    def __init__(self, connection: Connection) -> None:
        super().__init__()
        event.listen(connection, "savepoint", self._savepoint_began)
        event.listen(connection, "release_savepoint", lambda *_: self._savepoint_ended(True))
        event.listen(connection, "rollback_savepoint", lambda *_: self._savepoint_ended(False))
        event.listen(connection, "rollback", self._roll_back)
        event.listen(connection, "commit", self._commit)

    def _commit(self, connection: Connection) -> None:
        if is_doomed(connection):
            return self._roll_back(connection)
        if not (callbacks := self._take(committed=True)):
            return
        # A Connection announces a commit only beforehand, so the commit is made here.
        driver = sqlite.driver_of(connection)
        if driver is None or driver.in_transaction:
            connection.exec_driver_sql("COMMIT")
        call_all(callbacks)

    def _roll_back(self, connection: Connection) -> None:
        # A rollback too is announced only beforehand.
        if (callbacks := self._take(committed=False)) and not connection.invalidated:
            connection.connection.rollback()
            call_all(callbacks)
