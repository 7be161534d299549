"""Telling an outage of the shop database from a job's own errors."""

import sqlite3
from typing import Any

import sqlalchemy as sa

from shop.db.error_codes import is_read_only
from shop.errors import DatabaseDown, chain_of

_MARK = "shop_database_is_down"
_SQLITE_CODES = (
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_CANTOPEN,
)
_DISK_FULL = "53100"


def mark_outages(engine: sa.Engine) -> None:
    """A driver's error does not say which database it is about, and a job may use several."""

    def mark(context: Any) -> None:
        error = context.original_exception
        if (
            context.is_disconnect
            or context.connection is None
            or is_read_only(error)
            or getattr(error, "sqlstate", None) == _DISK_FULL
            or getattr(error, "sqlite_errorcode", 0) & 0xFF in _SQLITE_CODES
        ) and isinstance(context.sqlalchemy_exception, sa.exc.DBAPIError):
            setattr(error, _MARK, True)

    sa.event.listen(engine, "handle_error", mark)


def is_an_outage(error: BaseException) -> bool:
    return any(isinstance(link, DatabaseDown) or _MARK in vars(link) for link in chain_of(error))
