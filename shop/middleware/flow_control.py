"""What flow control can only decide once a job has been read. The rest happens at the claim."""

from dataclasses import replace
from typing import Any

from dramatiq import Middleware

from shop.brokers.claims import Claim
from shop.errors import Snooze
from shop.host import registry
from shop.host.runtime import Runtime
from shop.host.switches import HOLD, KEY_HOLD
from shop.jobs.delivery import Delivery
from shop.jobs.outcomes import Outcome, retry
from shop.jobs.reading import AllowedJob, check_arguments
from shop.jobs.retry_policy import seconds_of
from shop.limits.keys import lane_columns
from shop.limits.unique_for import SEEN_REASON, start_unless_seen
from shop.middleware.records import cancelled
from shop.records.stored_tracker import WorkerState

_UNTIL_IT_HAS_STOPPED = 5.0


class Holds(Middleware):
    """A snooze may hold other jobs back, whatever becomes of its own. A probe ends the hold."""

    def __init__(self, worker: WorkerState) -> None:
        self._switches = worker.switches

    def after_process_message(
        self,
        broker: Any,
        message: Any,
        *,
        result: Any = None,
        exception: BaseException | None = None,
    ) -> None:
        claim = message.claim
        if not (message.called_at and message.decision and (claim.probes or exception is not None)):
            return
        holds: dict[tuple[str, str], float | None] = dict.fromkeys(claim.probes)
        if isinstance(exception, Snooze) and (exception.whole_actor or exception.whole_key):
            # With no `per`, all of an actor's jobs have the same key.
            key = None if exception.whole_actor else claim.limit_key
            kind, name = (KEY_HOLD, key) if key else (HOLD, message.job.declared.lane)
            holds[kind, name] = seconds_of(exception)
            self._switches.note_hold(name, seconds_of(exception))
        if holds:
            message.decision = replace(message.decision, holds=holds)


class Limits(Middleware):
    def __init__(self, runtime: Runtime, worker: WorkerState) -> None:
        self._runtime = runtime
        self._switches = worker.switches
        self._crowding = worker.crowding

    def before_process_message(self, broker: Any, message: Any) -> None:
        job = message.job
        if self._is_in_the_wrong_lane(message.claim, job.declared):
            message.decision = retry(None, **lane_columns(self._runtime, job))
        elif job.declared.unique_for:
            message.decision = self._unless_it_is_the_first(message, job)

    def _is_in_the_wrong_lane(self, claim: Claim, actor: registry.AnyActor) -> bool:
        """Limits and holds are applied when a lane is claimed from, and no job may pass them."""
        if (
            self._switches.has_fresh_hold(actor.lane, claim.limit_key)
            or actor.lane in self._crowding
        ):
            return True
        if (actor.in_order and not claim.order_key) or (actor.per and not claim.limit_key):
            return True
        return claim.lane != actor.lane and (
            actor.flow_in(self._runtime) is not None
            or actor.lane in self._switches.current().held_actors
        )

    def _unless_it_is_the_first(self, delivery: Delivery, job: AllowedJob) -> Outcome | None:
        """For `unique_for`."""
        runtime = self._runtime
        equal, may_stop = start_unless_seen(runtime, job)
        if equal is None:
            return None
        # Only the end of that job will tell whether it has done the work.
        if may_stop:
            return retry(_UNTIL_IT_HAS_STOPPED)
        job.attempt -= 1
        check_arguments(runtime, job)
        return cancelled(delivery, SEEN_REASON)
