"""The middleware in their order, and the loop that calls them.

Dramatiq's own loop logs a hook's error, goes on, and acknowledges the job. In ours an error
reaches the middleware further out, and the actor runs only if all of them have let it.
They decide an outcome, and only the settling transaction writes it.
"""

from typing import Any

from dramatiq import Middleware

from shop.errors import CutShort
from shop.host.runtime import Runtime
from shop.jobs.delivery import Delivery
from shop.jobs.outcomes import RELEASED, Outcome
from shop.jobs.runner import call
from shop.middleware.allow_list import AllowList
from shop.middleware.checkpoints import Checkpoints
from shop.middleware.dead_letters import DeadLetters
from shop.middleware.flow_control import Holds, Limits
from shop.middleware.host_hooks import HostHooks
from shop.middleware.retries import Retries
from shop.middleware.state_reset import StateReset
from shop.records.tracking import WorkerState


class Chain:
    def __init__(self, runtime: Runtime, worker: WorkerState | None) -> None:
        """With no `worker` the job runs at once, and its exception is the caller's."""
        self._broker = host = runtime.host_middleware
        # The outermost first.
        self.middleware: list[Middleware] = []
        if worker:
            self.middleware += [
                Holds(worker),
                DeadLetters(runtime),
                Retries(runtime),
                AllowList(runtime),
                Checkpoints(runtime, worker),
                Limits(runtime, worker),
            ]
        self.middleware.append(StateReset(runtime, worker))
        if host.middleware:
            self.middleware.append(HostHooks())

    def attempt(self, delivery: Delivery) -> Outcome:
        try:
            self.run(delivery)
        except BaseException as error:
            if delivery.decision is None or isinstance(error, CutShort):
                raise
            delivery.error = error
        assert delivery.decision
        return delivery.decision

    def run(self, delivery: Delivery, depth: int = 0) -> object:
        if depth == len(self.middleware):
            assert delivery.scope
            return delivery.scope.context.run(_call_actor, delivery)
        each, broker = self.middleware[depth], self._broker
        message: Any = delivery
        try:
            each.before_process_message(broker, message)
            result = None if delivery.decision else self.run(delivery, depth + 1)
        except BaseException as error:
            if isinstance(error, CutShort):
                # The worker that has cut it short gives it its outcome.
                delivery.decision = RELEASED
            each.after_process_message(broker, message, exception=error)
            raise
        each.after_process_message(broker, message, result=result)
        return result


def _call_actor(delivery: Delivery) -> object:
    job, message = delivery.job, delivery.message
    assert job
    args, kwargs = (message.args, message.kwargs) if message else job.load_arguments()
    return call(job.declared.fn, job.declared.seconds_allowed, args, kwargs)
