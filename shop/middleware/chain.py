"""The middleware in their order, on the broker that Dramatiq's worker is given."""

from typing import Any

import dramatiq

from shop.jobs import registry
from shop.jobs.runtime import Runtime
from shop.middleware.allow_list import AllowList
from shop.middleware.delivery import Delivery
from shop.middleware.flow_control import FlowControl
from shop.middleware.retries import DeadLetters
from shop.middleware.state_reset import StateReset


class Chain(dramatiq.Broker):
    def __init__(self, runtime: Runtime, run_reset_hooks: bool = True) -> None:
        self.dead_letters = DeadLetters(runtime)
        # The `after` hooks run from last to first, so the context ends before the verdict.
        super().__init__(
            middleware=[
                self.dead_letters,
                AllowList(runtime),
                FlowControl(runtime),
                StateReset(runtime, run_reset_hooks),
            ]
        )

    def process_here(self, delivery: Delivery) -> None:
        """What a worker thread does with a job, in the caller's own thread."""
        error: Any = None
        self.emit_before("process_message", delivery)
        try:
            if not delivery.failed:
                registry.actors[delivery.actor_name].value(*delivery.args, **delivery.kwargs)
        except BaseException as raised:
            error = raised
        self.emit_after("process_message", delivery, exception=error)
