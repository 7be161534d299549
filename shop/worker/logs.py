"""A worker's log, with no customer in it.

An exception's text can quote an address, so every record of the process has its
exceptions reduced to class, code and file:line as it is made, whichever handler
it goes to. Libraries that log arguments, bodies or URLs are turned down.
"""

import faulthandler
import logging
import operator
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial, wraps
from multiprocessing.process import BaseProcess
from typing import Any

from shop.config import hide_passwords
from shop.errors import summary_of
from shop.jobs.job import current_run
from shop.jobs.runner import exit_code_of

_DEEPEST = 6
_SILENCED = ("pika", "apprise", "mail.log")
_WARNINGS_ONLY = ("httpx", "httpcore", "urllib3", "requests", "alembic", "psycopg", "redis")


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
    record.msg, record.args = _without_text(record.msg), _without_text(record.args)
    try:
        text = record.getMessage()
    except Exception:
        # Logging would report the mismatch itself, with the arguments.
        text = str(record.msg)
    if record.name == "asyncio":
        # What follows is a task or a callback, with its exception and its arguments.
        text = re.split(r"[\n(<]", text)[0]
    if record.exc_info and record.exc_info[1]:
        text += f" {summary_of(record.exc_info[1])}"
    # A host's own lines keep their text, which may be JSON. Our format adds this to them.
    job = current_run().job
    in_job = f" [job {job.id}]" if job and job.id not in text else ""
    is_ours = (record.name or "").partition(".")[0] == "shop"
    text, record.in_job = (text + in_job, "") if is_ours else (text, in_job)
    record.msg, record.args, record.exc_info = hide_passwords(text), (), None
    return record


@contextmanager
def setting_up_logs(quiet: bool, verbose: bool) -> Iterator[None]:
    """Load the shop's code inside the block, as it may configure logging in its own way."""
    make_record = logging.getLogRecordFactory()
    logging.setLogRecordFactory(lambda *args, **kwargs: scrub(make_record(*args, **kwargs)))
    # A crash in C code then leaves its file and line, and no value.
    faulthandler.enable(2)
    _reduce_childrens_tracebacks()
    _set_levels(quiet, verbose)
    yield
    _set_levels(quiet, verbose)


@cache
def _reduce_childrens_tracebacks() -> None:
    """`multiprocessing` writes a child's exception to standard error, past `logging`."""
    start = BaseProcess.start

    @wraps(start)
    def start_with_a_guard(process: Any) -> None:
        process.run = partial(_run_guarded, type(process).run, process)
        start(process)
        # The child has its copy, and this one is a cycle.
        del process.run

    BaseProcess.start = start_with_a_guard  # type: ignore[method-assign, assignment]


def _run_guarded(run: Callable[[BaseProcess], None], process: BaseProcess) -> None:
    try:
        run(process)
    except BaseException as error:
        raise SystemExit(exit_code_of(error)) from None


def _set_levels(quiet: bool, verbose: bool) -> None:
    # By default `dictConfig` disables every logger that exists, and failures would be silent.
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] == "shop":
            logging.getLogger(name).disabled = False
    level = logging.WARNING if quiet else logging.INFO
    logging.basicConfig(level=level, format="%(asctime)s %(levelname)s %(message)s%(in_job)s")
    logging.getLogger("shop").setLevel(logging.DEBUG if verbose and not quiet else level)
    # Its middleware print a message with its arguments.
    logging.getLogger("dramatiq").setLevel(logging.CRITICAL)
    for name in _SILENCED:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    for name in _WARNINGS_ONLY:
        logging.getLogger(name).setLevel(logging.WARNING)
    log = logging.getLogger("shop.worker")
    threading.excepthook = lambda case: log.error("A thread died: %s", case.exc_value)
    sys.unraisablehook = lambda case: log.error("An error was ignored: %s", case.exc_value)
