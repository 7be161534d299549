"""Whoever can write to a queue must not be able to choose what code runs."""

from typing import Any

from dramatiq import Middleware

from shop.db.deadlines import SEND_TIMEOUT, waiting_at_most
from shop.db.joining import Owner, joining
from shop.errors import InvalidJob
from shop.host.registry import AnyActor
from shop.host.runtime import Runtime
from shop.host.switches import Switches
from shop.jobs.reading import read_job


class AllowList(Middleware):
    """The middleware inside it need the job that it gives, and the actor does too."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def before_process_message(self, broker: Any, message: Any) -> None:
        claim = message.claim
        message.job = read_job(self._runtime, message.queue, claim.body, claim.attempts + 1)


def refuse_unless_allowed(
    runtime: Runtime, actor: AnyActor, owner: Owner | None, has_a_queue: bool
) -> None:
    """At the send, so that the developer hears at once of a job that a worker would refuse."""
    switches = _switches_seen_by(runtime, owner) if owner and has_a_queue else None
    if has_a_queue:
        _ = runtime.checked_queues
    module = runtime.modules.owner_of(actor.python_module)
    if not (module or has_a_queue):
        return
    if why := runtime.modules.refusal(actor.actor_name, actor.python_module, switches):
        if module:
            remedy = f"Run `shop module enable {module}`"
        elif actor.python_module == "__main__":
            remedy = "A worker cannot import a script: move the actor to a module, and list it"
        else:
            where = runtime.list_of_modules
            remedy = f'Add "{actor.python_module}" to {where}, so that workers have it too'
        raise InvalidJob(f"A job of {actor.actor_name} cannot be sent: {why}. {remedy}.")


def _switches_seen_by(runtime: Runtime, owner: Owner) -> Switches | None:
    """On the caller's connection, so that a send in a transaction needs no second one."""
    if runtime.queues.database.is_sqlite:
        return None
    if not runtime.switch_cache.is_stale:
        return runtime.switch_cache.last_read
    with waiting_at_most(SEND_TIMEOUT), joining(runtime.database, owner) as connection:
        return runtime.switch_cache.current(on=connection)
