"""One SQL database, ours or a host's, and short transactions on it.

`engine` is for the shop's code, and our own statements use other connections. No
connection crosses a fork.
"""

import os
import random
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, QueuePool, event
from sqlalchemy.exc import DBAPIError, InterfaceError, InternalError, OperationalError

from shop.config import hide_passwords
from shop.db import schema, sqlite
from shop.db.autocommit import AutocommitConnections, CutOff, StatementResult
from shop.db.connections import private_engine
from shop.db.deadlines import Deadline, Silent, server_timeout
from shop.db.dialects import read_clock
from shop.db.error_codes import is_deadlock, is_read_only
from shop.db.urls import identity_of, open_engine, sqlite_file
from shop.errors import ConfigurationError, DatabaseDown, SchemaError, Unavailable

T = TypeVar("T")

# How long a writer waits for SQLite's lock. It outlasts the apply step of the largest import.
LOCK_WAIT = 120.0
# For a worker's own steps, which it takes again at its next turn.
SHORT_LOCK_WAIT = 1.0


class Database:
    def __init__(
        self,
        source: URL | Engine,
        histories: tuple[str, ...] = (schema.CORE, schema.FAILED),
        keeps_connections: bool = False,
    ) -> None:
        self.engine = source if isinstance(source, Engine) else open_engine(source)
        if (self.engine.get_execution_options().get("schema_translate_map") or {}).get(None):
            raise ConfigurationError(
                "The shop's engine has a schema_translate_map, which migrations do not heed. "
                "Give Shop an engine without it, or choose the schema by its search_path."
            )
        self.histories = histories
        # On PostgreSQL, the one that our tables were found in.
        self.schema: str | None = None
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        self.is_postgresql = self.engine.dialect.name == "postgresql"
        self.name = hide_passwords(self.engine.url.set(query={}).render_as_string())
        self.file = sqlite_file(self.engine.url) if self.is_sqlite else None
        self._schema_is_current = False
        # A host with another pool has its reasons to keep no connection, or only one.
        self._keeps = keeps_connections or isinstance(self.engine.pool, QueuePool)
        self._own = self.engine if self.is_in_memory else private_engine(self.engine, self._keeps)
        self._autocommit = AutocommitConnections(self.engine)
        if self.is_sqlite:
            self._write_lock = sqlite.WriteLock(*{self.engine, self._own})
        self._process = os.getpid()
        event.listen(self.engine, "engine_disposed", self._drop_connections)
        engine = weakref.ref(self.engine)
        os.register_at_fork(after_in_child=lambda: _leave_to_parent(engine()))

    def apart(self) -> "Database":
        """The same database on connections of its own, which it keeps for as long as it can."""
        return Database(self.engine, self.histories, keeps_connections=True)

    def keep_connections_for(self, threads: int) -> None:
        """For a worker, whose jobs may all send or save a checkpoint at once."""
        self._autocommit.most_kept += threads

    def _drop_connections(self, *_: object) -> None:
        # After a fork they are the parent's, and closing one would end its session.
        are_ours, self._process = self._process == os.getpid(), os.getpid()
        self._autocommit.let_go(close=are_ours)
        if self._own is not self.engine:
            self._own.dispose(close=are_ours)

    def is_same_as(self, other: Engine) -> bool:
        return other.pool is self.engine.pool or (
            identity_of(other.url) == identity_of(self.engine.url)
        )

    @property
    def is_absent(self) -> bool:
        """A SQLite file that nobody has made yet, and that a mere look would create."""
        return self.file is not None and not self.file.exists()

    @property
    def is_in_memory(self) -> bool:
        return self.is_sqlite and self.file is None

    def make_folder(self) -> None:
        if self.file and not self._schema_is_current:
            self.file.parent.mkdir(parents=True, exist_ok=True)

    def connect(self, engine: Engine | None = None) -> Connection:
        """A connection, whatever the state of the schema."""
        try:
            self.make_folder()
            return (engine or self._own).connect()
        except (DBAPIError, OSError, Silent) as error:
            raise self.unavailable(error, is_connected=False) from error
        except TypeError as error:
            raise ConfigurationError(
                f"The driver refuses an option in the URL of {self.name}: {error}"
            ) from None

    def unavailable(self, error: Exception, is_connected: bool = True) -> Unavailable:
        """With the server's own reason."""
        cause = hide_passwords(str(getattr(error, "orig", error)).partition("\n")[0]).rstrip(".")
        problem = f"The database {self.name} cannot be used: {cause}."
        if is_read_only(error):
            remedy = "It is read-only: check that its disk is not full, and that it is the primary."
            return DatabaseDown(f"{problem} {remedy}")
        if not is_connected or getattr(error, "connection_invalidated", True):
            return DatabaseDown(f"{problem} Check that it is running, and check DATABASE_URL.")
        return Unavailable(f"{problem} Its own log may say more.")

    def note_migrated(self, in_schema: str | None = None) -> None:
        self.schema = in_schema
        self._schema_is_current = True

    def require_schema(self, on: Connection | None = None) -> None:
        if self._schema_is_current:
            return
        # In memory there is one connection, and a look would end the caller's transaction.
        if not (self.is_absent or self.is_in_memory):
            try:
                with nullcontext(on) if on else self._borrowed() as connection:
                    self.schema = schema.home_of(connection, self.histories[0])
                    self._schema_is_current = schema.is_current(connection, self.histories)
            except DBAPIError as error:
                raise self.unavailable(error) from error
        if not self._schema_is_current:
            raise SchemaError(
                f"The tables of shop-jobs in {self.name} are missing or outdated: "
                "run `shop migrate`."
            )

    @contextmanager
    def _borrowed(self) -> Iterator[Connection]:
        with self.connect() as connection, self.watching(connection):
            try:
                yield connection
            finally:
                # Closing would roll back too, but outside the deadline.
                connection.rollback()

    @contextmanager
    def watching(self, connection: Connection) -> Iterator[None]:
        """Raise `Unavailable` if the server is silent or read-only, and start afresh next time."""
        try:
            with Deadline(connection.connection.dbapi_connection, server_timeout.get()):
                yield
        except (Silent, DBAPIError) as error:
            if not (isinstance(error, Silent) or is_read_only(error)):
                raise
            connection.invalidate()
            self._drop_connections()
            raise self.unavailable(error) from error

    @contextmanager
    def read(self) -> Iterator[Connection]:
        self.require_schema()
        with self._borrowed() as connection:
            yield connection

    @contextmanager
    def write(self, lock_wait: float = LOCK_WAIT) -> Iterator[Connection]:
        self.require_schema()
        with self._borrowed() as connection, connection.begin():
            self.become_writer(connection, lock_wait)
            yield connection

    def ask(self, query: Any, values: Mapping[str, Any] | None = None) -> Sequence[Sequence[Any]]:
        """The rows of a fixed query that is asked again and again."""
        if answer := self.in_one_trip(query, values):
            return answer.rows
        with self.read() as connection:
            return connection.execute(query, values).all()

    def commit_one(self, statement: Any, values: Mapping[str, Any]) -> None:
        if self.in_one_trip(statement, values) is None:
            self.atomically(lambda connection: connection.execute(statement, values))

    def in_one_trip(
        self, statement: Any, values: Mapping[str, Any] | None = None
    ) -> StatementResult | None:
        """None if it has not run. It needs no connection of a pool."""
        self.require_schema()
        try:
            is_possible = self._keeps and not self.is_in_memory
            return self._autocommit.run(statement, values) if is_possible else None
        except (CutOff, Silent) as error:
            self._drop_connections()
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
            except (OperationalError, InterfaceError, InternalError) as error:
                tries_left -= 1
                # A commit that was cut may have happened, and must not happen twice.
                stale = error.connection_invalidated and not committing
                if not tries_left or not (stale or is_deadlock(error)):
                    raise self.unavailable(error) from error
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
        self.require_schema()
        with self.connect(self.engine) as connection:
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
