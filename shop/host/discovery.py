"""The host's Flask app and its database, where no setting names them."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from dotenv import dotenv_values
from flask import Flask
from flask.cli import NoAppException, ScriptInfo, load_dotenv

from shop.config import Config
from shop.errors import ConfigurationError

# Of the rows that `shop migrate` and an idle worker write, none is the shop's data.
_NO_DATA = (
    *("shop_alembic_version", "shop_switches", "shop_workers", "shop_tasks", "shop_currencies"),
    "sqlite_",
)


def load_app(path: str | None, variable: str) -> Flask:
    try:
        return ScriptInfo(path, set_debug_flag=False, load_dotenv_defaults=False).load_app()
    except NoAppException as error:
        cause = error.message.strip().splitlines()[-1]
        raise ConfigurationError(f"{variable}, which cannot be loaded: {cause}") from error


def _load_as_flask_does(path: str, variable: str) -> Flask:
    """An app may take its database from `.env`, which `flask` puts in the environment."""
    os.environ["FLASK_RUN_FROM_CLI"] = "true"
    load_dotenv()
    return load_app(path, variable)


def app_as_flask_finds_it(config: Config) -> Flask | None:
    path = config.get("FLASK_APP") or dotenv_values(config.folder / ".flaskenv").get("FLASK_APP")
    if path:
        return _load_as_flask_does(path, f'FLASK_APP is "{path}"')
    for name in ("wsgi.py", "wsgi/__init__.py", "app.py", "app/__init__.py"):
        try:
            if (config.folder / name).is_file():
                return _load_as_flask_does(name, f"This folder has {name}")
        except ConfigurationError as error:
            if "Failed to find Flask application" not in str(error):
                raise
    return None


def holds_data(file: Path) -> bool:
    if not file.is_file():
        return False
    with closing(sqlite3.connect(file)) as database:
        names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return any(
            database.execute(f'SELECT 1 FROM "{name}" LIMIT 1').fetchone()
            for (name,) in names
            if name.isidentifier() and not name.startswith(_NO_DATA)
        )
