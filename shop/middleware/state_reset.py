"""Each job starts with contexts and Sessions of its own, and leaves none to the next."""

import time
from typing import Any

from dramatiq import Middleware

from shop.host.run import Run
from shop.host.runtime import Runtime
from shop.host.scope import Scope
from shop.records.stored_tracker import WorkerState


class StateReset(Middleware):
    def __init__(self, runtime: Runtime, worker: WorkerState | None) -> None:
        self._runtime = runtime
        self._in_worker = worker is not None
        self._calls_hooks = worker is None or worker.calls_reset_hooks

    def before_process_message(self, broker: Any, message: Any) -> None:
        claim, message.called_at = message.claim, time.monotonic()
        run = Run(message.job, self._in_worker, claim.is_replay, claim.queued_at, self._calls_hooks)
        message.scope = Scope(self._runtime, run)
        message.scope.enter()

    def after_process_message(
        self,
        broker: Any,
        message: Any,
        *,
        result: Any = None,
        exception: BaseException | None = None,
    ) -> None:
        scope, message.scope = message.scope, None
        if scope:
            scope.leave(exception)
