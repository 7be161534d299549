"""For a suite that wraps each test in a transaction, and rolls it back.

The shop then works on that connection, in savepoints. So jobs see the test's rows, and
nothing that they write outlasts the test.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any
from unittest import mock
from weakref import WeakSet

from sqlalchemy import Connection, Engine, event
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session

from shop.db.database import Database
from shop.host import transactions

# Those that fixtures have begun a transaction on by themselves, and not through a Session.
_begun: WeakSet[Connection] = WeakSet()


@contextmanager
def watching_fixtures() -> Iterator[None]:
    def forget_a_sessions_own(session: Session, _: object, connection: Connection) -> None:
        with suppress(UnboundExecutionError):
            if session.get_bind() is connection:
                return
        _begun.discard(connection)

    def note(connection: Connection) -> None:
        _begun.add(connection)

    event.listen(Engine, "begin", note)
    event.listen(Session, "after_begin", forget_a_sessions_own)
    try:
        yield
    finally:
        event.remove(Engine, "begin", note)
        event.remove(Session, "after_begin", forget_a_sessions_own)


def _wrapping(database: Database) -> Connection | None:
    for each in list(_begun):
        if each.in_transaction() and database.is_same_as(each.engine):
            # SQLite commits on releasing a savepoint that no BEGIN came before.
            database.join_as_writer(each)
            return each
    return None


def _or_else(name: str, instead: Callable[[Connection], Any]) -> Any:
    usual = getattr(Database, name)

    def method(database: Database, *arguments: Any, **options: Any) -> Any:
        connection = _wrapping(database)
        return instead(connection) if connection else usual(database, *arguments, **options)

    return method


@contextmanager
def _in_a_savepoint(connection: Connection) -> Iterator[Connection]:
    with connection.begin_nested():
        yield connection


def _session(database: Database) -> Session:
    bind = _wrapping(database) or database.engine
    return Session(bind, join_transaction_mode="create_savepoint", expire_on_commit=False)


@contextmanager
def joining_the_wrapping() -> Iterator[None]:
    insteads: dict[str, Callable[[Connection], Any]] = {
        **dict.fromkeys(("read", "snapshot"), nullcontext),
        **dict.fromkeys(("in_one_trip", "become_writer"), lambda _: None),
        "write": _in_a_savepoint,
    }
    methods = {name: _or_else(name, instead) for name, instead in insteads.items()}
    with (
        mock.patch.multiple(Database, **methods),
        mock.patch.object(transactions, "_new_session", _session),
    ):
        yield
