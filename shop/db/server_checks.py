"""What the doctor and `shop migrate` ask of a database server itself."""

import secrets
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from shop.db import schema
from shop.db.database import Database
from shop.db.dialects import MYSQL
from shop.db.tables import failed_jobs, jobs
from shop.errors import ConfigurationError

_NO_LOCKS = "it locks no row for SKIP LOCKED. Use PostgreSQL, MySQL or MariaDB."
_NEEDED_PACKET = 16 * 2**20
_OLDEST = {
    "postgresql": """
        SELECT pid, extract(epoch FROM clock_timestamp() - xact_start) AS seconds, true
        FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type = 'client backend'
          AND xact_start IS NOT NULL AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL)
        ORDER BY seconds DESC LIMIT 1
    """,
    # InnoDB keeps old rows for the whole server, and notes the time in the system's zone.
    "mysql": """
        SELECT t.trx_mysql_thread_id,
          TIMESTAMPDIFF(SECOND, t.trx_started, CONVERT_TZ(NOW(), @@time_zone, 'SYSTEM')) AS seconds,
          p.db <=> DATABASE() AS here
        FROM information_schema.innodb_trx t
        JOIN information_schema.processlist p ON p.id = t.trx_mysql_thread_id
        ORDER BY seconds DESC
    """,
}


class OpenTransaction(NamedTuple):
    session: int
    seconds: float
    is_on_this_database: bool


def refuse_an_unfit_server(connection: sa.Connection, name: str) -> None:
    if cause := _why_unfit(connection):
        raise ConfigurationError(f"The server of {name} cannot hold the queue: {cause}")


def refuse_false_locks(database: Database) -> None:
    """TiDB, for one, accepts SKIP LOCKED and locks nothing, so two workers would run one job."""
    if database.is_sqlite:
        return
    versions = sa.table(schema.version_table(database.histories[0]), sa.column("version_num"))
    locking = sa.select(versions).with_for_update(skip_locked=True)
    with database.read() as first, database.read() as second:
        if first.scalar(locking) and second.scalar(locking):
            raise ConfigurationError(
                f"The server of {database.name} cannot hold the queue: {_NO_LOCKS}"
            )


def _why_unfit(connection: sa.Connection) -> str | None:
    dialect = connection.dialect
    version = tuple(each for each in dialect.server_version_info or () if isinstance(each, int))
    if dialect.name not in MYSQL:
        return None
    if version < ((10, 6) if getattr(dialect, "is_mariadb", False) else (8,)):
        return "it has no SKIP LOCKED. Upgrade to MySQL 8 or MariaDB 10.6."
    variables = _variables(connection, "log_bin", "binlog_format", "pxc_strict_mode", "version")
    return why_unfit_by_variables(variables)


def why_unfit_by_variables(variables: dict[str, str]) -> str | None:
    if "TiDB" in variables.get("version", ""):
        return _NO_LOCKS
    if variables.get("log_bin") == "ON" and variables.get("binlog_format") == "STATEMENT":
        return "binlog_format=STATEMENT forbids READ COMMITTED. Set it to ROW or MIXED."
    if variables.get("pxc_strict_mode") in ("ENFORCING", "MASTER"):
        return "pxc_strict_mode forbids GET_LOCK. Set it to PERMISSIVE, and write to one node only."
    return None


def _variables(connection: sa.Connection, *names: str) -> dict[str, str]:
    listed = ", ".join(f"'{name}'" for name in names)
    rows = connection.exec_driver_sql(f"SHOW VARIABLES WHERE variable_name IN ({listed})")
    return {name: value for name, value in rows}


def has_small_packets(connection: sa.Connection) -> bool:
    if connection.dialect.name not in MYSQL:
        return False
    return int(_variables(connection, "max_allowed_packet")["max_allowed_packet"]) < _NEEDED_PACKET


def try_a_write(database: Database, lock_wait: float) -> None:
    """Commit a row to each table that holds jobs, and delete it in the same transaction."""
    texts = dict.fromkeys(("queue", "actor", "cause", "description", "reason", "exception"), "")
    rows = {failed_jobs: {**texts, "attempts": 0, "failed_at": 0}}
    if schema.CORE in database.histories:
        rows[jobs] = {"queue": "", "available_at": 0, "queued_at": 0}
    # Below every real one, so that it uses up no number.
    row_id = -1 - secrets.randbits(40)
    try:
        with database.write(lock_wait) as connection:
            for table, row in rows.items():
                connection.execute(sa.insert(table).values(id=row_id, body=b"", **row))
                connection.execute(sa.delete(table).where(table.c.id == row_id))
    except DBAPIError as error:
        raise database.unavailable(error) from error


def hides_transactions(connection: sa.Connection) -> bool:
    """PostgreSQL shows that another role holds a snapshot, and not since when."""
    hidden = """
        SELECT pid FROM pg_stat_activity
        WHERE datname = current_database() AND usesysid IS NOT NULL AND backend_type IS NULL
          AND age(backend_xmin) > 100
    """
    return connection.dialect.name == "postgresql" and bool(connection.scalar(sa.text(hidden)))


def open_transactions(connection: sa.Connection) -> list[OpenTransaction]:
    """The oldest first. Raises if this user may not look."""
    query = _OLDEST.get("mysql" if connection.dialect.name in MYSQL else connection.dialect.name)
    rows = connection.exec_driver_sql(query) if query else ()
    return [OpenTransaction(session, float(age or 0), bool(here)) for session, age, here in rows]
