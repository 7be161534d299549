"""`shop.transaction()`, and which transaction a job is sent in."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from sqlalchemy import Connection, event
from sqlalchemy.orm import Session, scoped_session

from shop.config import hide_passwords
from shop.db.database import Database
from shop.db.joining import Owner
from shop.errors import InvalidJob, Refused
from shop.host.after_writes import bring_debts_into
from shop.host.event_loop import is_on_the_loop
from shop.host.other_sessions import refusing_other_writers
from shop.host.runtime import Runtime, current_runtime

# The Session of the enclosing `shop.transaction()`, with its shop.
open_transaction: ContextVar[tuple[Runtime, Session] | None] = ContextVar(
    "shop.transaction", default=None
)


class OnTheLoop(Refused):
    """Its text is shown as the job's reason, and another attempt would not help."""


def refuse_on_the_loop(call: str) -> None:
    if is_on_the_loop():
        raise OnTheLoop(
            f"{call} was called on the event loop, where waiting for a lock would hang every async "
            "job. Move it to a plain function, and call that with `await asyncio.to_thread(...)`."
        )


@contextmanager
def transaction() -> Iterator[Session]:
    """A Session on the shop database. Jobs sent in the block exist if, and only if, it commits.

    Nested, it is a savepoint of the outer block.
    """
    refuse_on_the_loop("shop.transaction()")
    runtime = current_runtime()
    if outer := enclosing_session(runtime):
        with outer.begin_nested():
            yield outer
        return
    database = runtime.database
    with _new_session(database) as session:
        if database.is_sqlite:
            database.make_folder()
            event.listen(session, "after_begin", _writer_on(database))
        token = open_transaction.set((runtime, session))
        try:
            with refusing_other_writers(database, session):
                yield session
        finally:
            open_transaction.reset(token)
        session.commit()


def _new_session(database: Database) -> Session:
    return Session(database.engine, expire_on_commit=False)


def _writer_on(database: Database) -> Any:
    begun: list[object] = []

    def become_writer(_session: Session, began: Any, connection: Connection) -> None:
        if not began.nested and began not in begun:
            begun[:] = [began]
            database.become_writer(connection)

    return become_writer


def enclosing_session(runtime: Runtime) -> Session | None:
    found = open_transaction.get()
    return found[1] if found and found[0] is runtime else None


@contextmanager
def reading(runtime: Runtime) -> Iterator[Connection]:
    """A connection that also sees what the enclosing `shop.transaction()` has written."""
    if session := enclosing_session(runtime):
        runtime.database.require_schema()
        yield session.connection()
    else:
        with runtime.database.read() as connection:
            yield connection


def owner_for(runtime: Runtime, given: object) -> Owner | None:
    """The transaction that was given, or else the enclosing one."""
    if given is None:
        return enclosing_session(runtime)
    owner = given() if isinstance(given, scoped_session) else given
    if not isinstance(owner, Session | Connection):
        raise InvalidJob(f"using() takes a Session or a Connection, not {type(given).__name__}.")
    engine = (owner.get_bind() if isinstance(owner, Session) else owner).engine
    if not runtime.database.is_same_as(engine):
        raise InvalidJob(
            "using() was given a transaction on another database, "
            f"{hide_passwords(str(engine.url))}, and the shop database is "
            f"{runtime.database.name}. Pass that engine to "
            "Shop(app, engine=...), or set DATABASE_URL to it."
        )
    bring_debts_into(owner)
    return owner
