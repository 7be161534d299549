"""From a queue's bytes to a job that may run: the one check that every job passes."""

from dataclasses import dataclass
from typing import Any

from shop.brokers import codec
from shop.brokers.dsn import Queue
from shop.db.dialects import storable
from shop.errors import Unreadable
from shop.host import registry
from shop.host.runtime import Runtime
from shop.host.scope import in_job_context
from shop.jobs.declaration import DeclaredActor
from shop.jobs.job import Job, Tracking
from shop.jobs.signatures import Call

_FOLLOW_UPS = ("pipe_target", "on_success", "on_failure", "group_completion_callbacks")
_EMPTY = codec.Envelope("", "", [], {}, "", {}, 0)


@dataclass(slots=True, eq=False, repr=False)
class AllowedJob(Job):
    """The only thing that the runner takes. Its `repr` leaves the arguments out."""

    declared: DeclaredActor[Any, Any]
    envelope: codec.Envelope
    # Seconds since 1970, as its sender has stated them. Zero if it has not.
    sent_at: float = 0
    # None until `load_arguments`, which needs the job's Flask context.
    call: Call | None = None

    def track_with(self, tracker: Tracking) -> None:
        self._tracker = tracker

    @property
    def description(self) -> str:
        return self.declared.description_of(*self._values)

    def load_arguments(self) -> Call:
        self.call = self.declared.arguments.load(self.envelope.args, self.envelope.kwargs)
        return self.call

    def forget_arguments(self) -> None:
        """Thousands of ended jobs may wait to be settled, and each collection would walk them."""
        self.envelope, self.call = _EMPTY, None

    @property
    def _values(self) -> Call:
        """If they could not be loaded, as JSON has them."""
        return self.call or (self.envelope.args, self.envelope.kwargs)

    @property
    def arguments(self) -> dict[str, Any]:
        return self.declared.arguments.by_name(*self._values)

    @property
    def subject(self) -> str | None:
        return storable(self.declared.fill_in(self.declared.subject, *self._values), 64) or None


def read_job(runtime: Runtime, queue: Queue, body: bytes, attempt: int = 1) -> AllowedJob:
    envelope = codec.decode(body)
    if envelope.queue_name != queue.name and envelope.queue_name != queue.stored_as:
        raise Unreadable("it names another queue")
    if envelope.options and any(map(envelope.options.get, _FOLLOW_UPS)):
        raise Unreadable("it has a Dramatiq callback or a next step, which would be dropped")
    if (entry := registry.actors.named(envelope.actor_name)) is None:
        raise Unreadable("its actor is unknown to this release")
    actor, sent_at = entry.value, envelope.message_timestamp / 1000
    if refusal := runtime.modules.refusal(actor.actor_name, entry.python_module):
        raise Unreadable(refusal)
    job_id, envelope = codec.job_id_in(body), actor.arguments.as_declared_now(envelope)
    return AllowedJob(job_id, actor.actor_name, queue.name, attempt, actor, envelope, sent_at)


def check_arguments(runtime: Runtime, job: AllowedJob) -> None:
    """Raises `Unreadable` if they do not fit. An error that may pass is left to the job's run."""
    try:
        if job.declared.arguments.are_plain(job.envelope.args, job.envelope.kwargs):
            job.load_arguments()
        else:
            in_job_context(runtime, job.load_arguments)
    except Unreadable:
        raise
    except Exception:
        return


def read_again(runtime: Runtime, queue: str, body: bytes) -> AllowedJob:
    runtime.modules.load()
    job = read_job(runtime, runtime.queues.named(queue), body)
    check_arguments(runtime, job)
    return job
