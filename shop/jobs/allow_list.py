"""From a queue's bytes to a call that may be made: the one check that every job passes."""

from typing import Any, NamedTuple

from shop.brokers import codec
from shop.brokers.dsn import Queue
from shop.errors import Unreadable
from shop.jobs import registry
from shop.jobs.declaration import DeclaredActor
from shop.jobs.runtime import Runtime


class Job(NamedTuple):
    id: str
    actor: DeclaredActor[Any, Any]
    args: list[Any]
    kwargs: dict[str, Any]

    @property
    def arguments(self) -> dict[str, Any]:
        return self.actor.arguments.by_name(self.args, self.kwargs)

    def __repr__(self) -> str:
        return f"<job of {self.actor.actor_name}>"


def read_job(runtime: Runtime, queue: Queue, body: bytes) -> Job:
    queue_name, actor_name, args, kwargs, message_id = codec.decode(body)
    if queue_name != queue.name and queue_name != queue.stored_as:
        raise Unreadable("it names another queue")
    entry = registry.actors.get(actor_name)
    if entry is None:
        raise Unreadable("its actor is unknown to this release")
    if refusal := runtime.modules.refusal(actor_name, entry.python_module):
        raise Unreadable(refusal)
    return Job(message_id, entry.value, *entry.value.arguments.load(args, kwargs))
