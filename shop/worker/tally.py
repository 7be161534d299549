"""What a worker's jobs have done since it last wrote that down."""

import threading
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

from shop.health.statistics import Measures
from shop.host.registry import actors
from shop.jobs.delivery import Delivery
from shop.jobs.outcomes import DONE
from shop.records.expiry import EXPIRED_REASON


class Tally:
    def __init__(self) -> None:
        self._by_actor: dict[str, Measures] = defaultdict(Measures)
        self._counting = threading.Lock()

    def count(self, settled: Sequence[Delivery]) -> None:
        epoch = time.time() - time.monotonic()
        with self._counting:
            for delivery in settled:
                self._add(delivery, epoch)

    def count_expired(self, by_actor: Mapping[str, int]) -> None:
        with self._counting:
            for actor, count in by_actor.items():
                self._by_actor[actor].expired += count

    def take(self) -> dict[str, Measures]:
        with self._counting:
            taken, self._by_actor = self._by_actor, defaultdict(Measures)
        return taken

    def _add(self, delivery: Delivery, epoch: float) -> None:
        """`epoch` is the time of day at which the monotonic clock was zero."""
        outcome, job = delivery.outcome, delivery.job
        if job is None:
            if failure := outcome.failure:
                # Anyone who can write to a queue could make up names without end.
                self._by_actor[failure.actor if failure.actor in actors else "unknown"].failed += 1
            return
        measures, seconds = self._by_actor[job.actor], delivery.ended_at - delivery.started_at
        if outcome.state == DONE:
            measures.done += 1
            measures.failures_in_a_row = 0
            measures.longest_run = max(measures.longest_run, seconds)
        elif outcome.failure:
            measures.failed += 1
            measures.failures_in_a_row += 1
        elif outcome.reason == EXPIRED_REASON:
            measures.expired += 1
        elif outcome.changes.get("attempts"):
            measures.retried += 1
            measures.failures_in_a_row += 1
            measures.retry_in = max(measures.retry_in, outcome.delay or 0)
        if delivery.called_at:
            measures.run.add(seconds)
            if due_at := delivery.claim.due_at or job.sent_at:
                measures.wait.add(max(0, epoch + delivery.started_at - due_at))
