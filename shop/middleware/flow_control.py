"""Sends a job to its actor's lane if it came by another, as one queued by an older release."""

from typing import Any

import dramatiq

from shop.failed.replay import lane_columns
from shop.jobs.runtime import Runtime
from shop.middleware.delivery import Retry


class FlowControl(dramatiq.Middleware):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def before_process_message(self, broker: dramatiq.Broker, message: Any) -> None:
        if message.failed or message.claim.lane == message.actor_name:
            return
        # Closed until known: a limit that is kept in the settings may fail to be read.
        message.failed = True
        if message.job.actor.flow_in(self._runtime) is None:
            message.failed = False
        else:
            changes = lane_columns(self._runtime, message.job, message.claim.body)
            message.outcome = Retry(None, changes)
