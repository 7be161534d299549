"""What a worker's jobs have done since it last wrote that down."""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection

from shop.db.actor_minutes import Measures, add_measures
from shop.db.actor_stats import Attempts, add_attempts
from shop.db.presence import count_activity
from shop.failed.store import Failure
from shop.jobs.registry import actors
from shop.middleware.delivery import DONE, Delivery, Retry


@dataclass
class Totals:
    attempts: dict[str, Attempts] = field(default_factory=lambda: defaultdict(Attempts))
    measures: dict[str, Measures] = field(default_factory=lambda: defaultdict(Measures))

    def add(self, delivery: Delivery, epoch: float) -> None:
        """`epoch` is the time of day at which the monotonic clock was zero."""
        outcome, job = delivery.outcome, delivery.job
        if job is None:
            if isinstance(outcome, Failure):
                # Anyone who can write to a queue could make up names without end.
                self.measures[outcome.actor if outcome.actor in actors else "unknown"].failed += 1
            return
        attempts, measures = self.attempts[job.actor], self.measures[job.actor]
        seconds = delivery.ended_at - delivery.started_at
        if outcome is DONE:
            measures.done += 1
            attempts.done += 1
            attempts.failures_in_a_row = 0
            attempts.longest_run = max(attempts.longest_run, seconds)
        elif isinstance(outcome, Failure):
            measures.failed += 1
            attempts.failures_in_a_row += 1
        elif isinstance(outcome, Retry) and outcome.changes.get("attempts"):
            measures.retried += 1
            attempts.failures_in_a_row += 1
            attempts.retry_in = max(attempts.retry_in, outcome.delay or 0)
        if delivery.called_at:
            measures.run.add(seconds)
            if due_at := delivery.claim.due_at or job.envelope.message_timestamp / 1000:
                measures.wait.add(max(0, epoch + delivery.started_at - due_at))

    def write(self, connection: Connection) -> None:
        done = sum(each.done for each in self.measures.values())
        failed = sum(each.failed for each in self.measures.values())
        if done or failed:
            count_activity(connection, done, failed)
        add_attempts(connection, self.attempts)
        add_measures(connection, self.measures)


class Tally:
    def __init__(self) -> None:
        self._totals = Totals()
        self._counting = threading.Lock()

    def count(self, settled: Sequence[Delivery]) -> None:
        epoch = time.time() - time.monotonic()
        with self._counting:
            for delivery in settled:
                self._totals.add(delivery, epoch)

    def take(self) -> Totals:
        with self._counting:
            totals, self._totals = self._totals, Totals()
        return totals
