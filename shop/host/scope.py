"""A job's own context variables, Flask contexts and scoped Sessions. None passes to the next."""

import gc
import traceback
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import TypeVar

from shop.errors import Interrupted, RetryLater, Snooze, Unreadable, chain_of
from shop.host import registry, sentry, sessions
from shop.host.after_writes import pay_for_dropped_sessions
from shop.host.flask_context import contexts_for
from shop.host.run import Run, open_batch, running
from shop.host.runtime import Runtime
from shop.host.transactions import open_transaction

T = TypeVar("T")

# An unreadable job is reported without its exception, which may quote an argument.
_NO_FAILURES = (RetryLater, Snooze, Interrupted, Unreadable)


class Scope:
    """Whether or not `enter` raises, `leave` must follow."""

    def __init__(self, runtime: Runtime, run: Run) -> None:
        self._runtime = runtime
        self._run = run
        self.context = Context() if run.is_from_a_queue else _context_of_the_sender()
        self._flask = self.context.run(contexts_for, runtime.app, runtime.config)
        self._callers_sessions = sessions.take_scoped_sessions()

    def enter(self) -> None:
        self.context.run(self._push)

    def leave(self, error: BaseException | None) -> None:
        """Raises what the host's teardown raises: it may commit there, so that fails the job."""
        run = self._run
        try:
            self.context.run(self._pop, error)
        except BaseException as raised:
            error = raised
            raise
        finally:
            # Elsewhere the frames are kept if they do no harm, for the developer's debugger.
            if error is not None and (run.in_worker or sessions.keeps_a_connection(run)):
                for link in chain_of(error):
                    traceback.clear_frames(link.__traceback__)
            del self.context, self._with_flask, self._flask, error
            sessions.put_back(self._callers_sessions)
            if run.transactions:
                pay_for_dropped_sessions(run.transactions)
            if sessions.keeps_a_connection(run):
                # A Session is a cycle, so one that was left open would keep its row locks.
                gc.collect()

    def _push(self) -> None:
        running.set(self._run)
        try:
            self._flask.push()
        finally:
            self._with_flask = copy_context()
        if self._run.calls_reset_hooks and registry.reset_hooks:
            for hook in list(registry.reset_hooks.values()):
                if self._runtime.modules.applies(hook.python_module):
                    hook.value()

    def _pop(self, error: BaseException | None) -> None:
        try:
            self._flask.pop(error)
        except BaseException as raised:
            # The job's own error is the one to report.
            if error is None or not isinstance(raised, Exception):
                error = raised
                raise
        finally:
            # In the job's context, so that the event has the tags and breadcrumbs that it has set.
            if (
                error is not None
                and self._run.is_from_a_queue
                and not isinstance(error, _NO_FAILURES)
            ):
                sentry.report(self._run.job, error, self._runtime.config.logs_whole_exceptions)
            # After the teardown, which may use them, yet in their scope.
            self._with_flask.run(sessions.close_scoped_sessions)


def _context_of_the_sender() -> Context:
    """With no queue a job sees its sender's variables, but for the open transaction and batch."""
    context = copy_context()
    context.run(open_transaction.set, None)
    context.run(open_batch.set, None)
    return context


def in_scope(runtime: Runtime, run: Run, work: Callable[[], T]) -> T:
    scope = Scope(runtime, run)
    try:
        scope.enter()
        result = scope.context.run(work)
    except BaseException as error:
        scope.leave(error)
        raise
    scope.leave(None)
    return result


def in_job_context(runtime: Runtime, work: Callable[[], T], reset: bool = False) -> T:
    """For other work that needs a job's Flask contexts, such as a schema or a template."""
    return in_scope(runtime, Run(calls_reset_hooks=reset), work)
