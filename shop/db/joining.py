"""Writing in a caller's transaction."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from shop.db.database import Database
from shop.db.dialects import is_streaming
from shop.db.error_codes import is_deadlock
from shop.errors import InvalidJob, SchemaError

Owner = Session | Connection


@contextmanager
def joining(database: Database, owner: Owner) -> Iterator[Connection]:
    """The owner's connection. What must be checked is checked on it: there may be no other."""
    if database.is_sqlite:
        database.require_schema()
    try:
        connection = _connection_of(database, owner)
        if is_streaming(connection):
            raise InvalidJob(
                "That transaction is still streaming a query's rows, and a write would drop the "
                "rest of them. Fetch them all first, or stream them on another connection."
            )
        with database.watching(connection):
            try:
                database.require_schema(on=connection)
            except SchemaError:
                # A tenant's search path may hide the tables.
                database.require_schema()
            with _in_our_schema(database, connection):
                yield connection
    except DBAPIError as error:
        # The host's engine would quote the job's arguments, in whatever logs this error.
        error.hide_parameters = True
        # A deadlock is the caller's to catch, and to start its transaction again.
        if is_deadlock(error):
            raise
        raise database.unavailable(error) from error


@contextmanager
def _in_our_schema(database: Database, connection: Connection) -> Iterator[None]:
    theirs = connection.get_execution_options().get("schema_translate_map")
    connection.execution_options(schema_translate_map={None: database.schema})
    try:
        yield
    finally:
        connection.execution_options(schema_translate_map=theirs)


def _connection_of(database: Database, owner: Owner) -> Connection:
    """The owner's connection, ready for a write that its rollback will undo."""
    if isinstance(owner, Connection):
        if not owner.in_transaction():
            owner.begin()
        database.join_as_writer(owner)
        return owner
    if database.is_sqlite and (root := owner.get_transaction()):
        # SQLite commits on releasing a savepoint that no BEGIN came before.
        database.join_as_writer(root.connection(None))
    connection = owner.connection()
    database.join_as_writer(connection)
    return connection
