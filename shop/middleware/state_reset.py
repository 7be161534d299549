"""Gives each job a clean slate, and ends it however the job ends."""

from typing import Any

import dramatiq

from shop.failed.listing import REPLAY_PREFIX
from shop.jobs.context import JobContext, RunInfo
from shop.jobs.runtime import Runtime


class StateReset(dramatiq.Middleware):
    def __init__(self, runtime: Runtime, run_hooks: bool) -> None:
        self._runtime = runtime
        self._run_hooks = run_hooks

    def before_process_message(self, broker: dramatiq.Broker, message: Any) -> None:
        if message.failed:
            return
        claim = message.claim
        replayed = claim.origin is not None and claim.origin.startswith(REPLAY_PREFIX)
        message.failed = True
        message.context = JobContext(
            self._runtime, RunInfo(True, replayed, claim.queued_at), self._run_hooks
        )
        try:
            message.context.begin()
            message.failed = False
        except BaseException as error:
            # A job does not run on a cache that could not be dropped.
            message.error = error

    def after_process_message(
        self,
        broker: dramatiq.Broker,
        message: Any,
        *,
        result: Any = None,
        exception: BaseException | None = None,
    ) -> None:
        # Never by truth: an exception with a length can be false.
        if message.error is None:
            message.error = exception
        if context := message.context:
            message.context = None
            try:
                context.end(message.error)
            except BaseException as error:
                # A host may commit in its teardown, so a failure there is the job's.
                if message.error is None:
                    message.error = error
