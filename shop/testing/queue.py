"""A queue for one test. Its jobs go through the real encoding, guards and runner."""

from dataclasses import dataclass, field
from email import message_from_bytes, policy
from email.message import EmailMessage
from itertools import count
from typing import Any

from shop.actors.mail.packing import PackedMail
from shop.brokers.claims import Claim, Outgoing
from shop.failed.reasons import mark_subject_failed
from shop.failed.store import Failure
from shop.jobs.actors import Actor
from shop.jobs.allow_list import read_job
from shop.jobs.runner import check_arguments
from shop.jobs.runtime import Runtime
from shop.middleware.attempt import attempt
from shop.middleware.delivery import DONE, Delivery, Retry

_MOST_RUNS = 10_000


def _call(name: str, arguments: dict[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={value!r:.200}' for key, value in arguments.items())})"


@dataclass(frozen=True)
class SentJob:
    actor: str
    queue: str
    # By name, with defaults, as the actor will get them.
    arguments: dict[str, Any]
    # Seconds.
    delay: float

    def __repr__(self) -> str:
        return _call(self.actor, self.arguments)


@dataclass(frozen=True)
class FailedJob:
    job: SentJob
    description: str
    reason: str
    attempts: int
    error: BaseException | None


@dataclass(order=True)
class _Waiting:
    due: float
    number: int
    runtime: Runtime = field(compare=False)
    outgoing: Outgoing = field(compare=False)
    job: SentJob = field(compare=False)
    attempts: int = 0


class Jobs:
    def __init__(self) -> None:
        self.failed: list[FailedJob] = []
        self._sent: list[SentJob] = []
        self._waiting: list[_Waiting] = []
        self._numbers = count(1)
        self._clock = 0.0
        self._shops: set[Runtime] = set()

    def _receive(self, runtime: Runtime, queue: str, outgoing: Outgoing) -> None:
        job = read_job(runtime, runtime.queues.named(queue), outgoing.body)
        check_arguments(runtime, job)
        sent = SentJob(job.actor, queue, job.arguments, outgoing.delay)
        self._sent.append(sent)
        self._shops.add(runtime)
        due = self._clock + outgoing.delay
        self._waiting.append(_Waiting(due, next(self._numbers), runtime, outgoing, sent))

    def _close(self) -> None:
        for runtime in self._shops:
            runtime.host_middleware.shut_down()

    def sent(self, actor: Actor[Any, Any] | None = None) -> list[SentJob]:
        """What was sent during this test, whether or not it has run."""
        return [job for job in self._sent if actor is None or job.actor == actor.actor_name]

    @property
    def mails(self) -> list[EmailMessage]:
        values = [value for job in self._sent for value in job.arguments.values()]
        sources = [
            each.source.encode(errors="surrogateescape")
            for each in values
            if isinstance(each, PackedMail)
        ]
        return [message_from_bytes(source, policy=policy.default) for source in sources]

    def assert_sent(self, actor: Actor[Any, Any], /, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        wanted = actor.arguments.by_name(args, kwargs)
        if not any(job.arguments == wanted for job in self.sent(actor)):
            others = "".join(f"\n  {job}" for job in self._sent[:20])
            seen = f"These were:{others}" if others else "No job was. Did its transaction commit?"
            raise AssertionError(f"{_call(actor.actor_name, wanted)} was not sent. {seen}")

    def drain(
        self, queue: str | None = None, *, twice: bool = False, may_fail: bool = False
    ) -> int:
        """Run the waiting jobs and those that they send, with no delay. Gives the attempts made.

        With `twice`, each job that succeeds is delivered again, as after a worker's crash.
        A job that fails for good fails the test, unless it `may_fail`.
        """
        __tracebackhide__ = True
        failed_before = len(self.failed)
        for runs in count():
            waiting = min(
                (each for each in self._waiting if queue in (None, each.job.queue)), default=None
            )
            if waiting is None:
                break
            if runs == _MOST_RUNS:
                raise AssertionError(
                    f"Jobs keep coming after {runs} runs. The next is {waiting.job}."
                )
            self._attempt(waiting, twice)
        if not may_fail:
            for failure in self.failed[failed_before:]:
                cause = repr(failure.error) if failure.error else failure.reason
                raise AssertionError(
                    f"{failure.job} failed after {failure.attempts} attempt(s): {cause}\n"
                    "If that is expected, call drain(may_fail=True) and read jobs.failed."
                ) from failure.error
        return runs

    def _attempt(self, waiting: _Waiting, twice: bool) -> None:
        __tracebackhide__ = True
        self._clock = max(self._clock, waiting.due)
        self._waiting.remove(waiting)
        if key := waiting.outgoing.unique_key:
            equals = [each for each in self._waiting if each.outgoing.unique_key == key]
            waiting.attempts = max(each.attempts for each in [waiting, *equals])
            self._waiting = [each for each in self._waiting if each not in equals]
        delivery = self._deliver(waiting)
        outcome = delivery.outcome
        if outcome is DONE:
            if twice and (again := self._deliver(waiting)).outcome is not DONE:
                raise AssertionError(
                    f"{waiting.job} is not idempotent: its second run raised {again.error!r}"
                ) from again.error
        elif isinstance(outcome, Retry):
            waiting.due = self._clock + (outcome.delay or 0)
            waiting.attempts = outcome.changes.get("attempts", waiting.attempts)
            waiting.outgoing = waiting.outgoing._replace(
                lane=outcome.changes.get("lane", waiting.outgoing.lane)
            )
            self._waiting.append(waiting)
        else:
            assert isinstance(outcome, Failure), f"{waiting.job} could not be handled."
            description = outcome.description or outcome.actor
            attempts = waiting.attempts + 1
            self.failed.append(
                FailedJob(waiting.job, description, outcome.reason, attempts, delivery.error)
            )
            if delivery.job and delivery.job.declared.mark_failed:
                with waiting.runtime.database.write() as connection:
                    mark_subject_failed(connection, delivery.claim.body, outcome)

    def _deliver(self, waiting: _Waiting) -> Delivery:
        job = waiting.outgoing
        claim = Claim(job.body, 0, waiting.number, attempts=waiting.attempts, lane=job.lane)
        delivery = Delivery(claim, waiting.runtime.queues.named(waiting.job.queue))
        delivery.outcome = attempt(waiting.runtime, delivery)
        # Ctrl-C, and pytest's own outcomes, are no failure of the job.
        if delivery.error and not isinstance(delivery.error, Exception | SystemExit):
            raise delivery.error
        return delivery
