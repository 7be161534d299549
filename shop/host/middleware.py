"""The host's Dramatiq middleware, from `Shop(middleware=[...])`, and when each hook is called.

Dramatiq logs a hook's error and goes on. Here an error before a send refuses the send,
and one before the actor fails that attempt. Only a hook that comes afterwards is logged
and passed over, since the thing is done by then.
"""

import atexit
import logging
import os
import threading
from collections.abc import Sequence
from typing import Any

import dramatiq
from dramatiq import middleware as stock

from shop.errors import ConfigurationError, summary_of
from shop.host import registry

log = logging.getLogger("shop.middleware")

_WOULD_FIGHT_OURS: dict[type, str] = {
    stock.Retries: "shop-jobs retries jobs itself. Set retry_delays on the actor",
    stock.TimeLimit: "shop-jobs interrupts jobs itself. Set time_limit on the actor",
    stock.ShutdownNotifications: "a worker that stops lets its jobs finish. Leave it out",
    stock.AsyncIO: "shop-jobs runs async actors on its own event loop. Leave it out",
} | dict.fromkeys(
    (stock.Pipelines, stock.Callbacks, stock.GroupCallbacks),
    "it would let whoever can write to a queue choose what runs. Send the next job from the first",
)


def checked_middleware(given: Any) -> list[dramatiq.Middleware]:
    if not isinstance(given, list | tuple) or not all(
        isinstance(each, dramatiq.Middleware) for each in given
    ):
        raise ConfigurationError("middleware= is a list of instances, such as [CurrentMessage()].")
    for each in given:
        reasons = [why for kind, why in _WOULD_FIGHT_OURS.items() if isinstance(each, kind)]
        if each.forks:
            reasons.append("it needs a process of its own, which `shop consume` does not start")
        if reasons:
            raise ConfigurationError(
                f"The middleware {type(each).__name__} cannot be used: {reasons[0]}."
            )
    return list(given)


class ShopBroker(dramatiq.Broker):
    """What Dramatiq code gets as `broker`. It sends through whichever shop is current."""

    _is_made = False

    def __init__(self, middleware: Sequence[dramatiq.Middleware] = ()) -> None:
        # Sentry's integration adds its own here.
        super().__init__(middleware=list(middleware))
        self._is_made = True

    def add_middleware(self, middleware: dramatiq.Middleware, **where: Any) -> None:
        if self._is_made:
            raise ConfigurationError(
                "Middleware belongs to the shop, and not to an actor's broker. "
                f"Pass it as Shop(app, middleware=[{type(middleware).__name__}()])."
            )
        super().add_middleware(middleware, **where)

    def declare_queue(self, queue_name: str) -> None:
        self.queues[queue_name] = None

    def get_actor(self, actor_name: str) -> dramatiq.Actor[Any, Any]:
        if actor_name not in registry.actors:
            raise dramatiq.ActorNotFound(actor_name)
        return registry.actors[actor_name].value

    def enqueue(
        self, message: dramatiq.Message[Any], *, delay: int | None = None
    ) -> dramatiq.Message[Any]:
        return self.get_actor(message.actor_name).send_with_options(
            args=message.args, kwargs=message.kwargs, delay=delay, **message.options
        )


class HostMiddleware(ShopBroker):
    def __init__(self, middleware: Sequence[dramatiq.Middleware]) -> None:
        super().__init__(middleware)
        # Less Sentry's, which would report each failure a second time, with its arguments.
        self.middleware = list(middleware)
        self._booted_in: int | None = None
        self._booting = threading.RLock()
        self._thread = threading.local()

    def before_enqueue(self, message: dramatiq.Message[Any], delay: int | None) -> None:
        for each in self.middleware:
            each.before_enqueue(self, message, delay)  # type: ignore[arg-type]

    def notify(self, hook: str, *args: Any, **kwargs: Any) -> None:
        """For the hooks that can refuse nothing. As in Dramatiq, `after` ones go last to first."""
        for each in self.middleware[:: -1 if hook.startswith("after") else 1]:
            try:
                getattr(each, hook)(self, *args, **kwargs)
            except Exception as error:
                log.error("%s.%s failed: %s", type(each).__name__, hook, summary_of(error))

    def boot(self, worker: object) -> None:
        self._booted_in = os.getpid()
        self.notify("after_process_boot")
        self.notify("before_worker_boot", worker)
        self.notify("after_worker_boot", worker)

    def boot_thread(self) -> None:
        """Once for each thread. With no worker, the process also boots, for its first job."""
        if getattr(self._thread, "booted_in", None) == os.getpid():
            return
        self._thread.booted_in = os.getpid()
        with self._booting:
            if self._booted_in != os.getpid():
                self.boot(None)
                atexit.register(self.shut_down)
        self.notify("after_worker_thread_boot", threading.current_thread())

    def shut_down(self) -> None:
        """With no worker: at the end of the process, or of a test."""
        if self._booted_in == os.getpid():
            self._booted_in, self._thread = None, threading.local()
            atexit.unregister(self.shut_down)
            self.notify("before_worker_shutdown", None)
            self.notify("after_worker_shutdown", None)
