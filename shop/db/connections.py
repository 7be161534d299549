"""The connections for our own statements.

They are made as the shop's engine makes its own, and kept in another pool. So we never
wait for one that a request or a job holds, and a host's connections keep their options.
"""

import select
import threading
import time
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from typing import Any, cast
from weakref import WeakSet

import sqlalchemy as sa
from sqlalchemy.exc import InvalidatePoolError

from shop.db.deadlines import (
    Deadline,
    Silent,
    descriptor_of,
    notice_a_vanished_server,
    server_timeout,
)
from shop.db.dialects import MYSQL
from shop.db.error_codes import is_read_only

_PING_WAIT = 5.0
# A connection that was used within this time has not been dropped in silence, as by a firewall.
_TRUSTED_FOR = 1.0
# Within this time a pool does not even look at its socket, as a busy job would pay for each look.
_JUST_USED = 0.02
SPARES_KEPT_FOR = 10.0
_LAST_USED = "shop.last_used"
_looked_after: WeakSet[sa.Engine] = WeakSet()


def private_engine(engine: sa.Engine, keeps_connections: bool) -> sa.Engine:
    def connect() -> Any:
        return open_connection(engine, "READ COMMITTED")

    common: dict[str, Any] = {"dialect": engine.dialect, "reset_on_return": None}
    pool: sa.Pool = sa.NullPool(connect, **common)
    if keeps_connections:
        pool = sa.QueuePool(connect, max_overflow=-1, use_lifo=True, **common)
    sa.event.listen(pool, "reset", _roll_back_returned)
    options = {**engine.get_execution_options()}
    options.pop("isolation_level", None)
    # Parameters are customers' data, and would otherwise be quoted in every SQL error.
    own = sa.Engine(pool, engine.dialect, engine.url, hide_parameters=True)
    own.update_execution_options(**options)
    replace_closed_connections(own)
    if keeps_connections:
        _close_spare_connections(own)
    return own


def _close_spare_connections(engine: sa.Engine) -> None:
    """A pool keeps all that were ever in use at once, and a server has only so many to give."""
    all_in_use_at = 0.0

    def note_lent(*_: Any) -> None:
        nonlocal all_in_use_at
        if not cast(sa.QueuePool, engine.pool).checkedin():
            all_in_use_at = time.monotonic()

    def close_the_idle(*_: Any) -> None:
        if time.monotonic() > all_in_use_at + SPARES_KEPT_FOR:
            engine.pool.dispose()

    sa.event.listen(engine, "checkout", note_lent)
    sa.event.listen(engine, "checkin", close_the_idle)


def _roll_back_returned(driver: Any, _record: Any, state: sa.PoolResetState) -> None:
    """In place of the pool's own rollback, which would wait without limit for a silent server."""
    if not state.transaction_was_reset:
        with Deadline(driver, server_timeout.get()):
            driver.rollback()


def open_connection(engine: sa.Engine, isolation: Any) -> Any:
    """The driver's own connection, which belongs to no pool."""
    seconds = server_timeout.get()
    if seconds is None or engine.dialect.name == "sqlite":
        return _open(engine, isolation)
    # There is no socket to watch yet, so the wait is for a thread.
    opened: Future[Any] = Future()

    def open_or_fail() -> None:
        try:
            opened.set_result(_open(engine, isolation))
        except Exception as error:
            opened.set_exception(error)

    threading.Thread(target=copy_context().run, args=[open_or_fail], daemon=True).start()
    try:
        return opened.result(seconds)
    except TimeoutError:
        raise Silent(seconds) from None


def _open(engine: sa.Engine, isolation: Any) -> Any:
    # The very first connection teaches the dialect about the server, under its pool's lock.
    is_first = getattr(engine.dialect, "default_isolation_level", None) is None
    lent = (engine.pool if is_first else engine.pool.recreate()).connect()
    lent.detach()
    driver: Any = lent.dbapi_connection
    driver.rollback()
    if engine.dialect.name in MYSQL and isolation == "AUTOCOMMIT":
        # At its default level, a write locks every row that its conditions read.
        engine.dialect.set_isolation_level(driver, "READ COMMITTED")
    if engine.dialect.name != "sqlite" or isolation == "AUTOCOMMIT":
        engine.dialect.set_isolation_level(driver, isolation)
    if hasattr(driver, "prepare_threshold"):
        # A plan that psycopg prepared while the queue was empty scans it once it is full.
        driver.prepare_threshold = None
    notice_a_vanished_server(driver)
    return driver


def is_behind_a_pooler(driver: Any) -> bool:
    """For psycopg 3. A pooler such as PgBouncer greets with a process id of its own."""
    (serving,) = driver.execute("SELECT pg_backend_pid()").fetchone()
    return bool(serving != driver.info.backend_pid)


def ping_if_in_doubt(dialect: sa.Dialect, driver: Any, unused_for: float) -> None:
    """Raises if the server has closed the connection. A busy one is spared the round trip."""
    if dialect.name != "sqlite" and (unused_for >= _TRUSTED_FOR or _has_unasked_input(driver)):
        with Deadline(driver, min(_PING_WAIT, server_timeout.get() or _PING_WAIT)):
            dialect.do_ping(driver)


def _has_unasked_input(driver: Any) -> bool:
    """As a server does when it hangs up. True too for a driver that shows no socket."""
    poll = select.poll()
    try:
        poll.register(descriptor_of(driver), select.POLLIN)
    except Exception:
        return True
    return bool(poll.poll(0))


def replace_closed_connections(engine: sa.Engine) -> None:
    """Look at each connection as it leaves the pool."""
    if engine.dialect.name != "sqlite" and engine not in _looked_after:
        _looked_after.add(engine)
        sa.event.listen(engine, "checkout", partial(_test_lent, engine.dialect))
        sa.event.listen(engine, "checkin", _note_returned)


def _note_returned(driver: Any, record: Any) -> None:
    if driver is not None:
        record.info[_LAST_USED] = time.monotonic()


def _test_lent(dialect: sa.Dialect, driver: Any, record: Any, _proxy: Any) -> None:
    if _LAST_USED not in record.info:
        return notice_a_vanished_server(driver)
    unused_for = time.monotonic() - record.info[_LAST_USED]
    try:
        if unused_for >= _JUST_USED:
            ping_if_in_doubt(dialect, driver, unused_for)
    except Exception as error:
        # What ended this one has ended the others, and each would cost a wait.
        raise InvalidatePoolError from error


def replace_read_only_connections(engine: sa.Engine) -> None:
    """After a failover, a connection may stay read-only though a new one would not be."""

    def drop_them(context: Any) -> None:
        if is_read_only(context.original_exception):
            context.is_disconnect = True

    sa.event.listen(engine, "handle_error", drop_them)


def capacity_of(engine: sa.Engine) -> int | None:
    """How many connections its pool lends at once, if it has a limit."""
    pool = engine.pool
    if not isinstance(pool, sa.QueuePool) or pool._max_overflow < 0 or not pool.size():
        return None
    return pool.size() + pool._max_overflow
