"""The only code that clears a job to run."""

import logging
from typing import Any

import dramatiq

from shop.brokers.claims import MAX_CRASHES
from shop.errors import Unreadable
from shop.failed.reasons import failure_of, unreadable
from shop.failed.store import KILLED_REASON
from shop.jobs.allow_list import read_job
from shop.jobs.runtime import Runtime

log = logging.getLogger("shop.worker")


class AllowList(dramatiq.Middleware):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def before_process_message(self, broker: dramatiq.Broker, message: Any) -> None:
        if message.claim.crashes >= MAX_CRASHES:
            return self._convict(message)
        try:
            job = message.job = read_job(self._runtime, message.queue, message.claim.body)
        except Unreadable as error:
            log.error("Job %s is unreadable, and is set aside: %s", message, error)
            message.outcome = unreadable(message.queue.name, message.claim.body, error)
            return
        message.actor_name, message.args, message.kwargs = (
            job.actor.actor_name,
            job.args,
            job.kwargs,
        )
        message.failed = False

    def _convict(self, message: Any) -> None:
        name, body = message.queue.name, message.claim.body
        try:
            message.job = read_job(self._runtime, message.queue, body)
            message.outcome = failure_of(name, message.job, None, KILLED_REASON)
        except Unreadable as error:
            message.outcome = unreadable(name, body, error)
        log.error("Job %s keeps killing its worker, and is set aside.", message)
