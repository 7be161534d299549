"""Whoever can write to a queue must not be able to choose what code runs."""

from typing import Any

from dramatiq import Middleware

from shop.host.runtime import Runtime
from shop.jobs.reading import read_job


class AllowList(Middleware):
    """The middleware inside it need the job that it gives, and the actor does too."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def before_process_message(self, broker: Any, message: Any) -> None:
        claim = message.claim
        message.job = read_job(self._runtime, message.queue, claim.body, claim.attempts + 1)
