"""One SQL database, ours or a host's, and short transactions on it.

A host's engine keeps its options: isolation and locking are set on each
connection that we borrow. No connection crosses a fork.
"""

import os
import random
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, event
from sqlalchemy.exc import DBAPIError, DisconnectionError

from shop.config import hide_passwords
from shop.db import schema, sqlite
from shop.db.autocommit import AutocommitConnections, CutOff
from shop.db.dialects import is_deadlock, read_clock
from shop.db.urls import identity_of, open_engine, sqlite_file
from shop.errors import ConfigurationError, SchemaError, Unavailable

T = TypeVar("T")

# How long a writer waits for SQLite's lock. It outlasts the apply step of the largest import.
LOCK_WAIT = 120.0


class Database:
    def __init__(
        self, source: URL | Engine, histories: tuple[str, ...] = (schema.CORE, schema.FAILED)
    ) -> None:
        self.engine = source if isinstance(source, Engine) else open_engine(source)
        self.histories = histories
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        self.name = hide_passwords(self.engine.url.set(query={}).render_as_string())
        self._file = sqlite_file(self.engine.url) if self.is_sqlite else None
        self._schema_is_current = False
        self._own_work = self.engine
        if self.is_sqlite:
            self._write_lock = sqlite.WriteLock(self.engine)
        elif source is self.engine:
            self._own_work = self.engine.execution_options(isolation_level="READ COMMITTED")
        else:
            replace_closed_connections(self.engine, unused_for=1)
        self._autocommit = AutocommitConnections(self.engine)
        engine = weakref.ref(self.engine)
        os.register_at_fork(after_in_child=lambda: _leave_to_parent(engine()))

    def is_same_as(self, other: Engine) -> bool:
        return other.pool is self.engine.pool or (
            identity_of(other.url) == identity_of(self.engine.url)
        )

    @property
    def is_absent(self) -> bool:
        """A SQLite file that nobody has made yet, and that a mere look would create."""
        return self._file is not None and not self._file.exists()

    @property
    def is_in_memory(self) -> bool:
        return self.is_sqlite and self._file is None

    def make_folder(self) -> None:
        if self._file and not self._schema_is_current:
            self._file.parent.mkdir(parents=True, exist_ok=True)

    def connect(self) -> Connection:
        """A connection, whatever the state of the schema."""
        try:
            self.make_folder()
            return self._own_work.connect()
        except (DBAPIError, OSError) as error:
            raise self.unavailable(error) from error
        except TypeError as error:
            raise ConfigurationError(
                f"The driver refuses an option in the URL of {self.name}: {error}"
            ) from None

    def unavailable(self, error: Exception) -> Unavailable:
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        return Unavailable(
            f"The database {self.name} cannot be used: {hide_passwords(cause)}. "
            "Check that it is running, and check DATABASE_URL."
        )

    def note_migrated(self) -> None:
        self._schema_is_current = True

    def require_schema(self) -> None:
        if self._schema_is_current:
            return
        # In memory there is one connection, and a look would end the caller's transaction.
        if not (self.is_absent or self.is_in_memory):
            with self.connect() as connection:
                try:
                    self._schema_is_current = schema.is_current(connection, self.histories)
                except DBAPIError as error:
                    raise self.unavailable(error) from error
        if not self._schema_is_current:
            raise SchemaError(
                f"The tables of shop-jobs in {self.name} are missing or outdated: "
                "run `shop migrate`."
            )

    @contextmanager
    def read(self) -> Iterator[Connection]:
        self.require_schema()
        with self.connect() as connection:
            yield connection

    @contextmanager
    def write(self, lock_wait: float = LOCK_WAIT) -> Iterator[Connection]:
        self.require_schema()
        with self.connect() as connection, connection.begin():
            self.become_writer(connection, lock_wait)
            yield connection

    def ask(self, query: Any) -> Sequence[Sequence[Any]]:
        """The rows of a fixed query that is asked again and again."""
        self.require_schema()
        if (rows := self._autocommit.run(query)) is not None:
            return rows
        with self.connect() as connection:
            return connection.execute(query).all()

    def commit_one(self, statement: Any, values: Mapping[str, Any]) -> None:
        self.require_schema()
        try:
            if self._autocommit.run(statement, values) is None:
                self.atomically(lambda connection: connection.execute(statement, values))
        except CutOff as error:
            raise self.unavailable(error) from error

    def atomically(self, work: Callable[[Connection], T], lock_wait: float = LOCK_WAIT) -> T:
        """Do the work in a transaction, and again after a deadlock or on a stale connection."""
        tries_left = 5
        while True:
            committing = False
            try:
                with self.write(lock_wait) as connection:
                    result = work(connection)
                    committing = True
                return result
            except DBAPIError as error:
                tries_left -= 1
                # A commit that was cut may have happened, and must not happen twice.
                stale = error.connection_invalidated and not committing
                if not tries_left or not (stale or is_deadlock(error)):
                    if error.connection_invalidated:
                        raise self.unavailable(error) from error
                    raise
                time.sleep(random.uniform(0, 0.05))

    def become_writer(self, connection: Connection, lock_wait: float = LOCK_WAIT) -> None:
        """Take SQLite's lock at the start of a transaction of our own."""
        if self.is_sqlite and (driver := sqlite.driver_of(connection)):
            # A host's `begin` listener may have opened a reader's transaction, still empty.
            if driver.in_transaction and not self.is_in_memory:
                driver.rollback()
            self.join_as_writer(connection, lock_wait)

    def join_as_writer(self, connection: Connection, lock_wait: float = LOCK_WAIT) -> None:
        """The same in a caller's transaction, which the driver begins only at its first write."""
        if self.is_sqlite and (driver := sqlite.driver_of(connection)):  # noqa: SIM102
            if not driver.in_transaction:
                self._write_lock.acquire(driver, lock_wait)

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """A connection on which every query sees the same moment, and blocks no writer."""
        with self.read() as connection:
            if driver := sqlite.driver_of(connection):
                connection.begin()
                if not driver.in_transaction:
                    driver.execute("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    def clock(self) -> float:
        with self.read() as connection:
            return read_clock(connection)


def _leave_to_parent(engine: Engine | None) -> None:
    if engine is not None:
        engine.dispose(close=False)


def replace_closed_connections(engine: Engine, unused_for: float = 0) -> None:
    """Test a connection as it leaves the pool, if it has lain there for that many seconds."""
    if engine.dialect.name == "sqlite":
        return

    def test(driver: Any, record: Any, _proxy: Any) -> None:
        moment = time.monotonic()
        last_lent, record.info[test] = record.info.get(test, moment), moment
        if moment - last_lent >= unused_for:
            try:
                engine.dialect.do_ping(driver)
            except Exception as error:
                raise DisconnectionError from error

    event.listen(engine, "checkout", test)
