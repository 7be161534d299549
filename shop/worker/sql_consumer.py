"""What Dramatiq's own worker takes `SqlBroker`'s messages from.

The source of `shop consume` does the work: it polls, claims, renews, tries suspects and settles.
"""

import os
import sys
import time
import traceback
from collections.abc import Iterable
from typing import Any

import dramatiq
from dramatiq.errors import DecodeError
from flask import Flask
from sqlalchemy import Engine

from shop.brokers import codec
from shop.brokers.claims import MAX_CRASHES, Outgoing
from shop.brokers.dsn import Queue
from shop.errors import Unreadable
from shop.host.runtime import Runtime
from shop.jobs.delivery import Delivery
from shop.jobs.outcomes import RELEASED, SUCCESS, retry
from shop.jobs.reasons import GENERIC_REASON, KILLED_REASON, unreadable_reason
from shop.limits.lanes import LaneLimits
from shop.middleware.dead_letters import failed_with_no_error
from shop.worker.buffer import JobBuffer
from shop.worker.process.children import Command, Parent
from shop.worker.source import POLL
from shop.worker.sql_source import SqlSource, TrialSource
from shop.worker.stopping import OUTAGE_WAIT
from shop.worker.trials import Trials


class _Message(dramatiq.MessageProxy):
    def __init__(self, message: dramatiq.Message[Any], delivery: Delivery) -> None:
        super().__init__(message)
        self.delivery = delivery
        self.retry: Outgoing | None = None


class _NoLanes(LaneLimits):
    """The jobs that are under flow control are for `shop consume`."""

    def is_held(self, lane: str) -> bool:
        return bool(lane)


class SqlConsumer(dramatiq.Consumer):
    def __init__(
        self,
        broker: dramatiq.Broker,
        engine: Engine,
        queue: Queue,
        prefetch: int,
        timeout: float,
        trial_for: Parent | None,
    ) -> None:
        runtime = Runtime(Flask(__name__), engine, modules=[])
        self.buffer = JobBuffer([queue], prefetch, limit=None)
        self._timeout = timeout
        self._trials = trials = _trials_for(broker)
        self._source = (
            TrialSource(runtime, queue, self.buffer, trials, trial_for)
            if trial_for
            else SqlSource(runtime, [queue], self.buffer, trials, _NoLanes(runtime))
        )
        self._source.start()

    def __next__(self) -> dramatiq.MessageProxy | None:
        if (delivery := self.buffer.take(self._timeout)) is None:
            return None
        if delivery.claim.crashes >= MAX_CRASHES:
            delivery.end(failed_with_no_error(delivery, KILLED_REASON))
            return None
        try:
            if codec.decode(delivery.claim.body).queue_name != delivery.queue.name:
                raise Unreadable("it names another queue")
            message = dramatiq.Message.decode(delivery.claim.body)
        except (Unreadable, DecodeError) as error:
            delivery.end(failed_with_no_error(delivery, unreadable_reason(error)))
            return None
        message.options.pop("eta", None)
        return _Message(message, delivery)

    def ack(self, message: dramatiq.MessageProxy) -> None:
        assert isinstance(message, _Message)
        again, attempts = message.retry, message.delivery.claim.attempts + 1
        message.delivery.end(
            retry(again.delay, body=again.body, attempts=attempts) if again else SUCCESS
        )

    def nack(self, message: dramatiq.MessageProxy) -> None:
        assert isinstance(message, _Message)
        error = message._exception
        details = "" if error is None else "".join(traceback.format_exception(error))
        message.delivery.end(failed_with_no_error(message.delivery, GENERIC_REASON, details))

    def requeue(self, messages: Iterable[dramatiq.MessageProxy]) -> None:
        for message in messages:
            message.delivery.end(RELEASED)

    def close(self) -> None:
        self.buffer.close()
        while len(self._trials):
            time.sleep(POLL)
        give_up_at = time.monotonic() + OUTAGE_WAIT
        while self.buffer.held and time.monotonic() < give_up_at:
            time.sleep(0.01)
        self._source.stop()


def _trials_for(broker: dramatiq.Broker) -> Trials:
    command = [sys.executable, "-m", "shop.worker.sql_broker_trial"]
    modules = sorted({actor.fn.__module__ for actor in broker.actors.values()} - {"__main__"})
    orders = {"path": sys.path, "command": sys.argv, "modules": modules}
    return Trials(Command(command, os.getcwd(), dict(os.environ)), orders)
