"""Migrated databases to copy, which is far quicker than migrating for each of hundreds of tests."""

import atexit
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import sqlalchemy as sa

import shop
from shop.db.database import Database
from shop.db.migrate import migrate
from shop.db.urls import parse_url
from tests.support.servers import scratch_database

_made = ExitStack()
atexit.register(_made.close)


@cache
def template_of(kind):
    url = _made.enter_context(
        scratch_database(kind, _made.enter_context(tempfile.TemporaryDirectory()))
    )
    database = Database(parse_url(url))
    migrate(database, {"shop.catalog": Path(shop.__file__).parent / "catalog/migrations"})
    database.engine.dispose()
    return sa.make_url(url).database


def drop_templates():
    _made.close()
    template_of.cache_clear()
