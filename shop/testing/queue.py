"""A queue for one test. Its jobs go through the real encoding, tables, guards and runner."""

import math
import time
from dataclasses import dataclass
from datetime import timedelta
from email import message_from_bytes, policy
from email.message import EmailMessage
from typing import Any, NamedTuple

from shop.actors import notify
from shop.actors.mail.packing import PackedMail
from shop.brokers.claims import Claim, Line
from shop.brokers.codec import job_id_in
from shop.errors import HandedBack, Interrupted
from shop.host.runtime import Runtime
from shop.host.switch_cache import SwitchCache
from shop.jobs.delivery import Delivery
from shop.jobs.outcomes import DONE, FAILED
from shop.jobs.subjects import has_a_subject, mark_subject
from shop.middleware.chain import Chain
from shop.records.stored_tracker import WorkerState
from shop.sending.actors import Actor
from shop.testing.stand_in import SentJob, StandInQueue, as_call
from shop.worker.settling import settle

_MOST_RUNS = 10_000


@dataclass(frozen=True)
class FailedJob:
    job: SentJob
    description: str
    reason: str
    attempts: int
    error: BaseException | None


class Notification(NamedTuple):
    channel: str
    text: str
    to: str | None


class Jobs:
    def __init__(self) -> None:
        self.failed: list[FailedJob] = []
        self._queue = StandInQueue()
        # Jobs whose last checkpoint was where they had begun. They would never get further.
        self._stuck: set[str] = set()

    @property
    def _sent(self) -> list[SentJob]:
        return [job for _, job in self._queue.jobs.values()]

    def sent(self, actor: Actor[Any, Any] | None = None) -> list[SentJob]:
        """What was sent during this test, whether or not it has run."""
        return [job for job in self._sent if actor is None or job.actor == actor.actor_name]

    @property
    def mails(self) -> list[EmailMessage]:
        values = [value for job in self._sent for value in job.arguments.values()]
        queued = [each for each in values if isinstance(each, PackedMail)]
        ids = {each.id for each in queued}
        sent_now = [each for each in self._queue.delivered_mails if each.id not in ids]
        sources = [each.source.encode(errors="surrogateescape") for each in queued + sent_now]
        return [message_from_bytes(source, policy=policy.default) for source in sources]

    @property
    def notifications(self) -> list[Notification]:
        return [Notification(**job.arguments) for job in self.sent(notify.deliver)]

    def assert_sent(self, actor: Actor[Any, Any], /, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        wanted = actor.arguments.by_name(args, kwargs)
        if not any(job.arguments == wanted for job in self.sent(actor)):
            others = "".join(f"\n  {job}" for job in self._sent[:20])
            seen = f"These were:{others}" if others else "No job was. Did its transaction commit?"
            raise AssertionError(f"{as_call(actor.actor_name, wanted)} was not sent. {seen}")

    def drain(
        self,
        queue: str | None = None,
        *,
        within: timedelta | None = None,
        twice: bool = False,
        may_fail: bool = False,
        interrupt: bool = False,
    ) -> int:
        """Run the waiting jobs and those that they send, with no delay. Gives the attempts made.

        With `within`, only those run that fall due in that time, which then has passed.
        With `twice`, each job that succeeds is delivered again, as after a worker's crash.
        With `interrupt`, each is handed back at every checkpoint, as by a worker that stops.
        A job that fails for good fails the test, unless it `may_fail`.
        """
        __tracebackhide__ = True
        failed_before = len(self.failed)
        runs = 0
        database = self._queue.database
        until = math.inf if within is None else database.moment + within.total_seconds()
        while row := self._queue.skip_to_next(queue, until) or self._at_the_end(queue, until):
            runtime, sent = self._queue.jobs[row.job_id]
            if runs == _MOST_RUNS:
                raise AssertionError(f"Jobs keep coming after {runs} runs. The next is {sent}.")
            if claim := self._queue.claim(
                runtime, runtime.queues.named(sent.queue), Line(row.lane, row.priority)
            ):
                runs += self._attempt(claim, twice, interrupt)
        if not may_fail:
            for failure in self.failed[failed_before:]:
                cause = repr(failure.error) if failure.error else failure.reason
                raise AssertionError(
                    f"{failure.job} failed after {failure.attempts} attempt(s): {cause}\n"
                    "If that is expected, call drain(may_fail=True) and read jobs.failed."
                ) from failure.error
        return runs

    def _at_the_end(self, queue: str | None, until: float) -> Any:
        """A job that has expired meanwhile may free its key, or end its batch."""
        if until < math.inf:
            self._queue.database.moment = max(self._queue.database.moment, until)
        self._queue.cancel_expired()
        return self._queue.skip_to_next(queue, until)

    def _attempt(self, claim: Claim, twice: bool, interrupt: bool) -> bool:
        """Whether its actor was called."""
        __tracebackhide__ = True
        job_id = job_id_in(claim.body)
        runtime, sent = self._queue.jobs[job_id]
        queue = runtime.queues.named(sent.queue)
        delivery = self._deliver(
            runtime, Delivery(claim, queue), interrupt and job_id not in self._stuck
        )
        tracker = delivery.tracker
        self._stuck.discard(job_id)
        if tracker and tracker.interruption is HandedBack and not tracker.has_got_further:
            self._stuck.add(job_id)
        if twice and tracker and delivery.outcome.state == DONE:
            claim.has_record = tracker.has_record
            if (
                again := self._deliver(runtime, Delivery(claim, queue), False)
            ).outcome.state != DONE:
                raise AssertionError(
                    f"{sent} is not idempotent: its second run raised {again.error!r}"
                ) from again.error
        settle(runtime, self._queue.database, [delivery])
        self._queue.notice_new_jobs(runtime)
        if failure := delivery.outcome.failure:
            self.failed.append(
                FailedJob(
                    sent, failure.description, failure.reason, claim.attempts + 1, delivery.error
                )
            )
            if has_a_subject(failure.actor):
                with runtime.database.write() as connection:
                    mark_subject(connection, failure.actor, claim.body, FAILED, failure.reason)
        return bool(delivery.called_at)

    def _deliver(self, runtime: Runtime, delivery: Delivery, interrupt: bool) -> Delivery:
        state = WorkerState(SwitchCache(self._queue.database), lambda: interrupt)
        delivery.started_at = delivery.claimed_at = time.monotonic()
        delivery.end(Chain(runtime, state).attempt(delivery))
        # Ctrl-C, and pytest's own outcomes, are no failure of the job.
        if delivery.error and not isinstance(delivery.error, Exception | SystemExit | Interrupted):
            raise delivery.error
        return delivery
