"""What a worker's jobs have done since it last wrote that down."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection

from shop.db.actor_stats import Attempts, add_attempts
from shop.db.presence import count_activity
from shop.failed.store import Failure
from shop.middleware.delivery import DONE, Delivery, Retry


@dataclass
class Totals:
    done: int = 0
    failed: int = 0
    by_actor: dict[str, Attempts] = field(default_factory=lambda: defaultdict(Attempts))

    def add(self, delivery: Delivery) -> None:
        outcome = delivery.outcome
        self.failed += type(outcome) is Failure
        if delivery.job is None:
            return
        attempts = self.by_actor[delivery.job.actor]
        if outcome is DONE:
            self.done += 1
            attempts.done += 1
            attempts.failures_in_a_row = 0
            attempts.longest_run = max(
                attempts.longest_run, delivery.ended_at - delivery.started_at
            )
        elif isinstance(outcome, Failure):
            attempts.failures_in_a_row += 1
        elif isinstance(outcome, Retry) and "attempts" in outcome.changes:
            attempts.failures_in_a_row += 1
            attempts.retry_in = max(attempts.retry_in, outcome.delay or 0)

    def write(self, connection: Connection) -> None:
        if self.done or self.failed:
            count_activity(connection, self.done, self.failed)
        add_attempts(connection, self.by_actor)


class Tally:
    def __init__(self) -> None:
        self._totals = Totals()
        self._counting = threading.Lock()

    def count(self, settled: Sequence[Delivery]) -> None:
        with self._counting:
            for delivery in settled:
                self._totals.add(delivery)

    def take(self) -> Totals:
        with self._counting:
            totals, self._totals = self._totals, Totals()
        return totals
