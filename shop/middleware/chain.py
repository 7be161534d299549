"""The middleware in their order, and the loop that calls them.

Dramatiq's own loop logs a hook's error, goes on, and acknowledges the job. In ours an error
reaches the middleware further out, and the actor runs only if all of them have let it.
They decide an outcome, and only the settling transaction writes it.
"""

from typing import Any

from shop.errors import CutShort
from shop.host.runtime import Runtime
from shop.host.time_limits import Interrupter
from shop.jobs.delivery import Delivery
from shop.jobs.outcomes import RELEASED, Outcome
from shop.jobs.runner import call
from shop.middleware.allow_list import AllowList
from shop.middleware.dead_letters import DeadLetters
from shop.middleware.flow_control import Holds, Limits
from shop.middleware.host_hooks import HostHooks
from shop.middleware.records import Records
from shop.middleware.retries import Retries
from shop.middleware.state_reset import StateReset
from shop.records.stored_tracker import WorkerState


def worker_middleware(runtime: Runtime, worker: WorkerState) -> list[Any]:
    """The outermost first."""
    return [
        Holds(worker),  # Passes a snooze on to the actor's other jobs.
        DeadLetters(runtime),  # Fails a job that has no retry left.
        Retries(runtime),  # Turns an exception into a retry.
        AllowList(runtime),  # Reads the job, or refuses it.
        Records(runtime, worker),  # Loads its checkpoint, and notes that it is done.
        Limits(runtime, worker),  # Keeps it from starting against its flow control.
        StateReset(runtime, worker),  # Gives it fresh Flask contexts and Sessions.
    ]


class Chain:
    def __init__(self, runtime: Runtime, worker: WorkerState | None) -> None:
        """With no `worker` the job runs at once, and its exception is the caller's."""
        # Dramatiq's hooks take a broker. This one holds the host's middleware, which go innermost.
        self._broker = runtime.host_middleware
        self.middleware = (
            worker_middleware(runtime, worker) if worker else [StateReset(runtime, None)]
        )
        if self._broker.middleware:
            self.middleware.append(HostHooks())

    def attempt(self, delivery: Delivery) -> Outcome:
        """From a job thread, which then gives the outcome to its source to settle."""
        try:
            self.run(delivery)
        except BaseException as error:
            if delivery.decision is None or isinstance(error, CutShort):
                raise
            delivery.error = error
        assert delivery.decision
        return delivery.decision

    def give_up(self, delivery: Delivery, error: BaseException) -> Outcome:
        """From another thread, for a job whose own is blocked: as if the actor had raised that."""
        as_message: Any = delivery
        for each in reversed(self.middleware):
            if not isinstance(each, StateReset | HostHooks):
                each.after_process_message(self._broker, as_message, exception=error)
        assert delivery.decision
        return delivery.decision

    def run(self, delivery: Delivery) -> object:
        """Inwards through the list to the actor, and back out. A decision turns back early."""
        entered: list[Any] = []
        broker, result = self._broker, None
        try:
            for each in self.middleware:
                entered.append(each)
                each.before_process_message(broker, delivery)
                if delivery.decision:
                    break
            else:
                # None of them has decided, so the actor runs.
                assert delivery.scope
                result = delivery.scope.context.run(_call_actor, delivery)
            while entered:
                entered.pop().after_process_message(broker, delivery, result=result)
        except BaseException as error:
            self._pass_outwards(error, entered, delivery)
            raise
        return result

    def _pass_outwards(self, error: BaseException, entered: list[Any], delivery: Delivery) -> None:
        """If a middleware raises in its turn, those further out get that error instead."""
        if isinstance(error, CutShort):
            # The worker that has cut it short gives it its outcome.
            delivery.decision = RELEASED
        try:
            while entered:
                entered.pop().after_process_message(self._broker, delivery, exception=error)
        except BaseException as another:
            self._pass_outwards(another, entered, delivery)
            raise


def _call_actor(delivery: Delivery) -> object:
    job, message = delivery.job, delivery.message
    assert job
    args, kwargs = (message.args, message.kwargs) if message else job.load_arguments()
    delivery.interrupter = Interrupter()
    return call(job.declared.fn, args, kwargs, job.declared.seconds_allowed, delivery.interrupter)
