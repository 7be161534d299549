"""The one place that calls an actor: for a worker, with no queue, for a replay, and in tests.

A job gets its own context variables, Flask contexts and scoped Sessions, and leaves
none of them to the next. What becomes of its exception is the caller's decision.
"""

import gc
import inspect
import logging
import os
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from typing import Any, TypeVar

from dramatiq import Message

from shop.errors import Interrupted, RetryLater, Snooze, Unreadable, chain_of, summary_of
from shop.host import registry, sentry, sessions
from shop.host.event_loop import await_on_the_loop
from shop.host.flask_context import contexts_for
from shop.host.middleware import HostMiddleware
from shop.host.runtime import Runtime
from shop.host.time_limits import interrupted_after
from shop.host.transactions import open_transaction
from shop.jobs.declaration import refuse_unless_it_ran
from shop.jobs.job import Run, current_run, open_batch, running
from shop.jobs.reading import AllowedJob

T = TypeVar("T")
log = logging.getLogger("shop.worker")

# An unreadable job is reported without its exception, which may quote an argument.
_NO_FAILURES = (RetryLater, Snooze, Interrupted, Unreadable)


def run_job(runtime: Runtime, job: AllowedJob, run: Run) -> object:
    """Raises what the job raised. If `job.call` is still None, its actor was not reached."""
    # With no queue the job is part of its sender's work, and sees the sender's variables.
    context = Context() if run.is_from_a_queue else copy_context()
    if runtime.host_middleware.middleware:
        runtime.host_middleware.boot_thread()
    return _isolate(runtime, run, context, partial(_load_and_call, runtime.host_middleware, job))


def run_task_function(runtime: Runtime, function: Callable[[], object], reset: bool) -> None:
    run = Run(in_worker=True, calls_reset_hooks=reset)
    _isolate(runtime, run, Context(), partial(_call, function, None, (), {}))


def in_job_context(runtime: Runtime, work: Callable[[], T], reset: bool = False) -> T:
    """For other work that needs a job's Flask contexts, such as a schema or a template."""
    return _isolate(runtime, Run(calls_reset_hooks=reset), copy_context(), work)


def check_arguments(runtime: Runtime, job: AllowedJob) -> None:
    """Raises `Unreadable` if they do not fit. An error that may pass is left to the job's run."""
    try:
        if job.declared.arguments.are_plain(job.envelope.args, job.envelope.kwargs):
            job.load_arguments()
        else:
            in_job_context(runtime, job.load_arguments)
    except Unreadable:
        raise
    except Exception:
        return


def _load_and_call(hooks: HostMiddleware, job: AllowedJob) -> object:
    args, kwargs = job.load_arguments()
    actor, envelope = job.declared, job.envelope
    if not hooks.middleware:
        return _call(actor.fn, actor.seconds_allowed, args, kwargs)
    sent_at = envelope.message_timestamp
    return hooks.process(
        Message(job.queue, job.actor, tuple(args), {**kwargs}, envelope.options, job.id, sent_at),
        partial(_call, actor.fn, actor.seconds_allowed),
    )


def _call(
    function: Callable[..., object],
    seconds: float | None,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> object:
    if seconds is None:
        result = _call_in_this_process(function, args, kwargs)
    else:
        deadline = time.monotonic() + seconds
        with interrupted_after(seconds):
            result = _call_in_this_process(function, args, kwargs)
        seconds = deadline - time.monotonic()
    if result is None:
        return None
    # By what it gives, since a decorator hides what kind of function it is.
    if inspect.isawaitable(result):
        return await_on_the_loop(result, seconds)
    refuse_unless_it_ran(function, result)
    return result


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


def _isolate(runtime: Runtime, run: Run, context: Context, work: Callable[[], T]) -> T:
    callers_sessions = sessions.take_scoped_sessions()
    try:
        return context.run(_in_flask_contexts, runtime, run, work)
    except BaseException as error:
        # Elsewhere the frames are kept if they do no harm, for the developer's debugger.
        if run.in_worker or sessions.keeps_a_connection(run):
            _free_frames(error)
        raise
    finally:
        del context
        sessions.put_back(callers_sessions)
        if sessions.keeps_a_connection(run):
            # A Session is a cycle, so one that was left open would keep its row locks.
            gc.collect()


def _in_flask_contexts(runtime: Runtime, run: Run, work: Callable[[], T]) -> T:
    running.set(run)
    open_transaction.set(None)
    open_batch.set(None)
    contexts = contexts_for(runtime.app, runtime.config)
    scope = copy_context()
    try:
        try:
            contexts.push()
            scope = copy_context()
            if run.calls_reset_hooks and registry.reset_hooks:
                _call_reset_hooks(runtime)
            result = work()
        except BaseException as error:
            # The job's own error is the one to report.
            with suppress(Exception):
                contexts.pop(error)
            raise
        # A host may commit in its teardown, so a failure there is the job's.
        contexts.pop(None)
        return result
    except BaseException as error:
        # Here, so that the event has the tags and the breadcrumbs that the job has set.
        if run.is_from_a_queue and not isinstance(error, _NO_FAILURES):
            sentry.report(run.job, error)
        raise
    finally:
        # After the teardown, which may use them, yet in their scope.
        scope.run(sessions.close_scoped_sessions)


def _call_reset_hooks(runtime: Runtime) -> None:
    for hook in list(registry.reset_hooks.values()):
        if runtime.modules.applies(hook.python_module):
            hook.value()


def _free_frames(error: BaseException) -> None:
    for link in chain_of(error):
        traceback.clear_frames(link.__traceback__)
