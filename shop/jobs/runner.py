"""The one place that calls the function of an actor or a task."""

import inspect
import logging
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from shop.errors import summary_of
from shop.host.event_loop import await_on_the_loop
from shop.host.functions import refuse_unless_it_ran
from shop.host.run import Run, current_run
from shop.host.runtime import Runtime
from shop.host.scope import in_scope
from shop.host.time_limits import Interrupter, Interruption, TimeLimitReached

log = logging.getLogger("shop.worker")


def run_task_function(
    runtime: Runtime, function: Callable[[], object], seconds: float, reset: bool
) -> None:
    run = Run(in_worker=True, calls_reset_hooks=reset)
    in_scope(runtime, run, partial(call, function, (), {}, seconds, Interrupter()))


def call(
    function: Callable[..., object],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    seconds: float | None,
    interrupter: Interrupter,
) -> object:
    """With no `seconds` there is no timer, and the worker fires the interrupter if need be."""
    timer = None
    try:
        try:
            interrupter.arm()
            if seconds and seconds < threading.TIMEOUT_MAX:
                timer = threading.Timer(seconds, interrupter.fire)
                timer.daemon = True
                timer.start()
            result = _call_in_this_process(function, args, kwargs)
        finally:
            interrupter.disarm()
        if result is None:
            return None
        # By what it gives, since a decorator hides what kind of function it is.
        if inspect.isawaitable(result):
            return await_on_the_loop(result, interrupter)
        refuse_unless_it_ran(function, result)
        return result
    except Interruption as error:
        # Again, as the interruption may have landed in the first call.
        interrupter.disarm()
        if not interrupter.has_fired:
            # With no queue, this job runs inside the one whose time is up.
            raise
        raise TimeLimitReached(is_the_default=seconds is None) from error
    finally:
        if timer:
            timer.cancel()


def _call_in_this_process(
    function: Callable[..., object], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> object:
    """A child that the function forks must end with it, or it would be a second worker."""
    process = os.getpid()
    try:
        result = function(*args, **kwargs)
    except BaseException as error:
        if os.getpid() != process and current_run().in_worker:
            os._exit(exit_code_of(error))
        raise
    if os.getpid() != process and current_run().in_worker:
        os._exit(0)
    return result


def exit_code_of(error: BaseException) -> int:
    """For a job's child process, in place of the traceback that Python would print."""
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        return error.code or 0
    log.error("A job's child process failed: %s", summary_of(error))
    return 1
