"""What Dramatiq's own worker takes `SqlBroker`'s messages from.

It settles them as our worker does, and tries suspects in the same way.
"""

import os
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import dramatiq
from dramatiq.errors import ConnectionClosed, DecodeError
from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from shop.brokers import codec
from shop.brokers.claims import MAX_CRASHES, SUSPECT_CRASHES, Claim, Outgoing
from shop.brokers.dsn import Queue
from shop.brokers.sql import table
from shop.brokers.sql.polling import QueuePoller
from shop.db.database import Database
from shop.db.deadlines import BACKGROUND_PATIENCE, waiting_at_most
from shop.db.leases import heartbeat
from shop.errors import Unavailable, Unreadable, summary_of
from shop.failed.store import KILLED_REASON, UNREADABLE_PREFIX, Failure
from shop.jobs.delivery import DONE, RELEASED, Delivery, Outcome, Retry
from shop.jobs.reasons import GENERIC_REASON
from shop.worker.process.children import STARTED, Command, Parent
from shop.worker.settling import renew_leases, settle
from shop.worker.source import POLL
from shop.worker.trials import Trials


class _Message(dramatiq.MessageProxy):
    def __init__(self, message: dramatiq.Message[Any], delivery: Delivery) -> None:
        super().__init__(message)
        self.delivery = delivery
        self.retry: Outgoing | None = None


class SqlConsumer(dramatiq.Consumer):
    def __init__(
        self,
        broker: dramatiq.Broker,
        database: Database,
        queue: Queue,
        prefetch: int,
        timeout: float,
        trial_for: Parent | None,
    ) -> None:
        self._broker = broker
        self._database = database
        self._queue = queue
        self._prefetch = prefetch
        self._timeout = timeout
        self._trial_for = trial_for
        self._trials = _trials_for(broker)
        self._poller = QueuePoller([queue.name])
        self._held: set[Delivery] = set()
        self._ready: deque[Delivery] = deque()
        # With an outcome that no actor gave them, and that is yet to be written.
        self._ended: list[Delivery] = []
        self._settled = threading.Event()
        self._renewal = ExitStack()
        self._renewal.enter_context(heartbeat(self._renew, queue.terms.renew_every))
        self.has_had_its_trial = False

    @property
    def is_idle(self) -> bool:
        return not self._held

    def _renew(self) -> None:
        renew_leases(self._database, self._held.copy())

    def __next__(self) -> dramatiq.MessageProxy | None:
        give_up_at = time.monotonic() + self._timeout
        while True:
            self._settled.clear()
            try:
                self._settle_ended(is_stopping=False)
                if not self._ready:
                    with waiting_at_most(BACKGROUND_PATIENCE):
                        self._claim()
                while self._ready:
                    if message := self._read(self._ready.popleft()):
                        return message
            except (SQLAlchemyError, Unavailable, ConnectionClosed) as error:
                # Raising would make Dramatiq replace this consumer, and drop its leases.
                self._broker.logger.warning("The queue cannot be read: %s", summary_of(error))
                time.sleep(1)
            if time.monotonic() >= give_up_at:
                return None
            self._settled.wait(min(POLL, self._timeout))

    def _claim(self) -> None:
        claims = (
            self._claim_due() if self._trial_for is None else self._claim_trial(self._trial_for)
        )
        for claim in claims:
            delivery = Delivery(claim, self._queue, self._ended.append)
            self._held.add(delivery)
            if claim.crashes == SUSPECT_CRASHES and self._trial_for is None:
                self._trials.add(delivery)
            else:
                self._ready.append(delivery)
        self.has_had_its_trial = self._trial_for is not None

    def _claim_due(self) -> list[Claim]:
        name, terms = self._queue.name, self._queue.terms
        room = self._prefetch + len(self._trials) - len(self._held)
        seen = self._poller.poll(self._database)[name]
        if seen.has_expired_leases:
            self._database.atomically(lambda connection: table.recover(connection, name, terms))
        if room <= 0 or "" not in seen.due:
            return []
        not_before = self._poller.not_before(name, "")
        return self._database.atomically(
            lambda connection: table.claim_due(connection, name, room, terms, "", not_before)
        )

    def _claim_trial(self, parent: Parent) -> list[Claim]:
        def claim(connection: Connection) -> list[Claim]:
            trial, terms = parent.orders["trial"], self._queue.terms
            return table.claim_for_trial(connection, trial["row_id"], trial["token"], terms)

        if self.has_had_its_trial:
            return []
        claims = self._database.atomically(claim)
        parent.tell(STARTED)
        return claims

    def _read(self, delivery: Delivery) -> _Message | None:
        body = delivery.claim.body
        if delivery.claim.crashes >= MAX_CRASHES:
            delivery.end(self._failure(delivery, KILLED_REASON))
            return None
        try:
            if codec.decode(body).queue_name != self._queue.name:
                raise Unreadable("it names another queue")
            message = dramatiq.Message.decode(body)
        except (Unreadable, DecodeError) as error:
            delivery.end(self._failure(delivery, f"{UNREADABLE_PREFIX}{error}"))
            return None
        message.options.pop("eta", None)
        return _Message(message, delivery)

    def _failure(self, delivery: Delivery, reason: str, details: str = "") -> Failure:
        actor = codec.actor_named_in(delivery.claim.body)
        return Failure(self._queue.name, actor, actor, reason, details)

    def ack(self, message: dramatiq.MessageProxy) -> None:
        assert isinstance(message, _Message)
        outcome: Outcome = DONE
        if retry := message.retry:
            attempts = message.delivery.claim.attempts + 1
            outcome = Retry(retry.delay, {"body": retry.body, "attempts": attempts})
        self._settle_as([message.delivery], outcome)

    def nack(self, message: dramatiq.MessageProxy) -> None:
        assert isinstance(message, _Message)
        error = message._exception
        details = "" if error is None else "".join(traceback.format_exception(error))
        self._settle_as(
            [message.delivery], self._failure(message.delivery, GENERIC_REASON, details)
        )

    def requeue(self, messages: Iterable[dramatiq.MessageProxy]) -> None:
        self._settle_as([message.delivery for message in messages], RELEASED)

    def close(self) -> None:
        with self._renewal:
            self._settle_as(list(self._ready), RELEASED)
            self._ready.clear()
            self._settle_ended(is_stopping=True)
            while len(self._trials):
                time.sleep(POLL)
                self._settle_ended(is_stopping=True)

    def _settle_ended(self, is_stopping: bool) -> None:
        self._trials.advance(is_stopping)
        self._settle(self._ended)
        self._ended.clear()

    def _settle_as(self, deliveries: Sequence[Delivery], outcome: Outcome) -> None:
        for delivery in deliveries:
            delivery.outcome = outcome
        self._settle(deliveries)

    def _settle(self, deliveries: Sequence[Delivery]) -> None:
        if not deliveries:
            return
        try:
            with waiting_at_most(BACKGROUND_PATIENCE):
                settle(self._database, deliveries)
        except (SQLAlchemyError, Unavailable) as error:
            # On this error alone, Dramatiq tries the acknowledgement again.
            raise ConnectionClosed(summary_of(error)) from error
        self._held.difference_update(deliveries)
        self._settled.set()


def _trials_for(broker: dramatiq.Broker) -> Trials:
    command = [sys.executable, "-m", "shop.worker.sql_broker_trial"]
    modules = sorted({actor.fn.__module__ for actor in broker.actors.values()} - {"__main__"})
    orders = {"path": sys.path, "command": sys.argv, "modules": modules}
    return Trials(Command(command, os.getcwd(), dict(os.environ)), orders)
