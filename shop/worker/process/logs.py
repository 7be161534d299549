"""A worker's log, with no customer in it.

An exception's text can quote an address, so every record of the process has its
exceptions reduced to class, code and file:line as it is made, whichever handler
it goes to, unless SHOP_LOG_EXCEPTIONS is `full`, as in dev. Libraries that log arguments, bodies or
URLs are turned down.
"""

import faulthandler
import logging
import operator
import re
import sys
import threading
from collections.abc import Callable
from functools import cache, partial, wraps
from multiprocessing.process import BaseProcess
from types import SimpleNamespace
from typing import Any

from shop.config import Config, hide_passwords
from shop.errors import summary_of
from shop.host.run import current_run
from shop.jobs.delivery import Delivery
from shop.jobs.job import Job
from shop.jobs.runner import exit_code_of
from shop.worker.process.log_format import JOB, log_to_stderr

_DEEPEST = 6
_SILENCED = ("pika", "apprise", "mail.log")
_WARNINGS_ONLY = ("httpx", "httpcore", "urllib3", "requests", "alembic", "psycopg", "redis")
_USUAL_ATTRIBUTES = vars(logging.makeLogRecord({})).keys()
_settings = SimpleNamespace(shows_exceptions=False)


def _without_text(value: Any, depth: int = 0) -> Any:
    """The value itself, unless it is an exception or a collection that holds one."""
    if isinstance(value, BaseException):
        return summary_of(value)
    if depth > _DEEPEST or not isinstance(value, dict | list | tuple | set | frozenset):
        return value
    items = list(value.values() if isinstance(value, dict) else value)
    clean = [_without_text(each, depth + 1) for each in items]
    if all(map(operator.is_, items, clean)):
        return value
    if isinstance(value, dict):
        return dict(zip(value, clean, strict=True))
    return tuple(clean) if isinstance(value, tuple) else clean


def scrub(record: logging.LogRecord) -> logging.LogRecord:
    job = _job_of(record)
    if not _settings.shows_exceptions:
        record.msg, record.args = _without_text(record.msg), _without_text(record.args)
        for name in vars(record).keys() - _USUAL_ATTRIBUTES:
            setattr(record, name, _without_text(getattr(record, name)))
    try:
        text = record.getMessage()
    except Exception:
        # Logging would report the mismatch itself, with the arguments.
        text = str(record.msg)
    if not _settings.shows_exceptions:
        if record.name == "asyncio":
            # What follows is a task or a callback, with its exception and its arguments.
            text = re.split(r"[\n(<]", text)[0]
        if record.exc_info and record.exc_info[1]:
            text += f" {summary_of(record.exc_info[1])}"
        record.exc_info = None
    if job:
        facts = {"job_id": job.id, "actor": job.actor, "queue": job.queue, "attempt": job.attempt}
        setattr(record, JOB, facts)
        # Ours name the job in any format. A host's own lines keep their text, which may be JSON.
        if record.name.partition(".")[0] == "shop" and job.id not in text:
            text += f" [job {job.id}]"
    record.msg, record.args = hide_passwords(text), ()
    return record


def _job_of(record: logging.LogRecord) -> Job | None:
    """The one that is running here, or else the one that a line of ours is about."""
    first = record.args[0] if isinstance(record.args, tuple) and record.args else None
    return current_run().job or (first.job if type(first) is Delivery else None)


def set_up_logs(config: Config, quiet: bool, verbose: bool) -> None:
    """Before the shop's code is loaded, and again after, as it may configure logging too."""
    _settings.shows_exceptions = config.logs_whole_exceptions
    _scrub_every_record()
    # A crash in C code then leaves its file and line, and no value.
    faulthandler.enable(2)
    _reduce_childrens_tracebacks()
    level = logging.WARNING if quiet else logging.INFO
    log_to_stderr(level, config.logs_as_json)
    _set_levels(logging.DEBUG if verbose and not quiet else level)


@cache
def _scrub_every_record() -> None:
    # Not by the record factory, which a host may replace, and which never sees `extra`.
    make = logging.Logger.makeRecord
    logging.Logger.makeRecord = lambda *args, **kwargs: scrub(make(*args, **kwargs))  # type: ignore[method-assign]


@cache
def _reduce_childrens_tracebacks() -> None:
    """`multiprocessing` writes a child's exception to standard error, past `logging`."""
    start = BaseProcess.start

    @wraps(start)
    def start_with_a_guard(process: Any) -> None:
        process.run = partial(_run_guarded, type(process).run, process, _settings.shows_exceptions)
        start(process)
        # The child has its copy, and this one is a cycle.
        del process.run

    BaseProcess.start = start_with_a_guard  # type: ignore[method-assign, assignment]


def _run_guarded(
    run: Callable[[BaseProcess], None], process: BaseProcess, shows_exceptions: bool
) -> None:
    # A child that was not forked from this process starts with none of this.
    _settings.shows_exceptions = shows_exceptions
    _scrub_every_record()
    _reduce_childrens_tracebacks()
    _set_levels(logging.getLogger("shop").level)
    try:
        run(process)
    except BaseException as error:
        raise SystemExit(exit_code_of(error)) from None


def _set_levels(ours: int) -> None:
    # By default `dictConfig` disables every logger that exists, and failures would be silent.
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] == "shop":
            logging.getLogger(name).disabled = False
    logging.getLogger("shop").setLevel(ours)
    # Its middleware print a message with its arguments.
    logging.getLogger("dramatiq").setLevel(logging.CRITICAL)
    for name in _SILENCED:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    for name in _WARNINGS_ONLY:
        logging.getLogger(name).setLevel(logging.WARNING)
    log = logging.getLogger("shop.worker")
    threading.excepthook = lambda case: log.error("A thread died: %s", case.exc_value)
    sys.unraisablehook = lambda case: log.error("An error was ignored: %s", case.exc_value)
