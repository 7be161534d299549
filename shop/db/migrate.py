"""Applying migrations: the only code that creates or changes a table."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from alembic.util import CommandError

from shop.db import schema
from shop.db.database import Database
from shop.db.dialects import MYSQL
from shop.db.server_checks import refuse_an_unfit_server, refuse_false_locks
from shop.errors import SchemaError


def migrate_all(main: Database, failures: Database, modules: Mapping[str, Path]) -> list[str]:
    moved = migrate(main, modules)
    if failures is not main and migrate(failures, {}):
        moved.append("the failed jobs' own database")
    return moved


def migrate(database: Database, modules: Mapping[str, Path]) -> list[str]:
    """Bring each history to its head, and name those that moved."""
    moved = []
    with database.connect() as connection:
        refuse_an_unfit_server(connection, database.name)
        if database.is_sqlite:
            # Kept in the file. Without it a reader blocks the writer.
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            database.become_writer(connection)
        with _migration_lock(connection):
            for history, config in _configs(database, modules).items():
                before = schema.applied_revisions(connection, history)
                config.attributes["connection"] = connection
                try:
                    command.upgrade(config, "heads")
                except CommandError as error:
                    raise SchemaError(
                        f'The migrations of "{history}" cannot be applied: {error}. If a newer '
                        "release has migrated this database, run that release."
                    ) from error
                if schema.applied_revisions(connection, history) != before:
                    moved.append(history)
        home = schema.home_of(connection, database.histories[0])
        connection.commit()
    database.note_migrated(home)
    refuse_false_locks(database)
    return moved


def outdated_modules(database: Database, modules: Mapping[str, Path]) -> list[str]:
    outdated = []
    configs = _configs(database, modules)
    with database.read() as connection:
        for name in modules:
            scripts = ScriptDirectory.from_config(configs[name])
            known = {script.revision for script in scripts.walk_revisions()}
            applied = schema.applied_revisions(connection, name)
            if applied <= known and applied != set(scripts.get_heads()):
                outdated.append(name)
    return outdated


def _configs(database: Database, modules: Mapping[str, Path]) -> dict[str, Config]:
    root = Path(str(files("shop.migrations")))
    configs = {}
    for history, folder in (
        {name: root / name for name in database.histories} | {**modules}
    ).items():
        config = configs[history] = Config(attributes={"table": schema.version_table(history)})
        config.set_main_option("script_location", str(root).replace("%", "%%"))
        config.set_main_option("version_locations", str(folder).replace("%", "%%"))
        config.set_main_option("path_separator", "newline")
        config.set_main_option("recursive_version_locations", "true")
    return configs


@contextmanager
def _migration_lock(connection: sa.Connection) -> Iterator[None]:
    """Servers that deploy together migrate one after the other. SQLite's own lock does that."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('shop migrate'))")
    if connection.dialect.name not in MYSQL:
        yield
        return
    name = "SHA2(CONCAT('shop migrate ', DATABASE()), 256)"
    connection.exec_driver_sql(f"SELECT GET_LOCK({name}, 3600)")
    try:
        yield
        connection.commit()
    finally:
        connection.exec_driver_sql(f"SELECT RELEASE_LOCK({name})")
