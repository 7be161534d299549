"""The broker that Dramatiq's worker runs on: our middleware, with a source for each "queue"."""

from collections.abc import Sequence
from typing import Any

from dramatiq.middleware import SkipMessage

from shop.jobs import registry
from shop.jobs.declaration import DeclaredActor
from shop.jobs.runtime import Runtime
from shop.middleware.chain import Chain
from shop.worker.source import Source
from shop.worker.time_limits import TimeLimits


class _Runner:
    """Calls an actor under its time limit, and drops the result, which Dramatiq would log about."""

    priority = 0
    options: dict[str, Any] = {}  # noqa: RUF012

    def __init__(self, actor: DeclaredActor[Any, Any] | None, time_limits: TimeLimits) -> None:
        self._actor = actor
        self._time_limits = time_limits

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        actor = self._actor
        assert actor
        try:
            if actor.seconds_allowed is None:
                actor.fn(*args, **kwargs)
            else:
                with self._time_limits.enforce(actor.seconds_allowed):
                    actor.fn(*args, **kwargs)
        except SkipMessage as error:
            # Dramatiq would pass over the middleware, and leave the job's context open.
            raise RuntimeError("An actor cannot raise SkipMessage. Return instead.") from error


class WorkerBroker(Chain):
    def __init__(self, runtime: Runtime, sources: Sequence[Source], run_reset_hooks: bool) -> None:
        super().__init__(runtime, run_reset_hooks)
        self.time_limits = TimeLimits()
        self.add_middleware(self.time_limits)
        self.queues = {source.name: source for source in sources}
        # The blank name is that of every job until the allow-list has read it.
        self._runners = {"": _Runner(None, self.time_limits)}

    def consume(self, queue_name: str, prefetch: int = 1, timeout: int = 30000) -> Source:
        source: Source = self.queues[queue_name]
        return source

    def get_actor(self, actor_name: str) -> Any:
        if actor_name not in self._runners:
            self._runners[actor_name] = _Runner(registry.actors[actor_name].value, self.time_limits)
        return self._runners[actor_name]
