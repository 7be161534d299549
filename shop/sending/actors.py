"""`shop.actor`: a Dramatiq actor that finds its queue only when a job is sent."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Generic, NoReturn, ParamSpec, Protocol, TypeVar, Unpack, overload

import dramatiq

from shop.brokers.dsn import MAIN_VARIABLE
from shop.errors import ConfigurationError, InvalidJob
from shop.host import registry
from shop.host.functions import dotted_path, require_plain_function
from shop.host.middleware import ShopBroker
from shop.host.runtime import current_runtime
from shop.host.transactions import owner_for
from shop.jobs import options as checks
from shop.jobs.declaration import DeclaredActor
from shop.jobs.options import ActorOptions, Priority
from shop.limits.keys import UniqueKey
from shop.limits.merging import cancel_equals
from shop.records.cancelling import CANCELLED_REASON, cancel_with_what_is_owed
from shop.sending.sender import Sender

P = ParamSpec("P")
R = TypeVar("R")

_LONGEST_WITH_NO_QUEUE = 60
_LONGEST_DELAY = 10 * 366 * 86400


def _refuse_options(names: Iterable[str]) -> NoReturn:
    raise InvalidJob(
        f"A job cannot carry {', '.join(names)}. Dramatiq's callbacks, pipelines and message "
        "options would let whoever can write to a queue choose what runs. Set options on the "
        "actor, and send the next job from the first one."
    )


class _Message(dramatiq.Message[R]):
    def __or__(self, other: Any) -> NoReturn:
        _refuse_options(["a pipeline"])

    def encode(self) -> bytes:
        # Pipelines and groups would otherwise slip out through Dramatiq's global broker.
        if self.options:
            _refuse_options(["a pipeline" if "pipe_target" in self.options else "options"])
        return super().encode()


class Sending(Generic[P, R]):
    """The ways to send an actor's jobs, on their own or in a caller's transaction."""

    def __init__(self, actor: DeclaredActor[P, R], using: object) -> None:
        self._actor = actor
        self._using = using

    def send(self, *args: P.args, **kwargs: P.kwargs) -> dramatiq.Message[R]:
        return self.send_with_options(args=args, kwargs=kwargs)

    def send_with_options(
        self,
        *,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
        delay: timedelta | float | None = None,
        at: datetime | None = None,
        replace: bool = False,
        priority: Priority | None = None,
        expires: timedelta | datetime | None = None,
        **options: Any,
    ) -> dramatiq.Message[R]:
        """`delay` is a timedelta, or milliseconds."""
        if options:
            _refuse_options(options)
        actor, sender = self._actor, Sender(self._actor, self._using, priority, expires)
        if at is not None and delay is not None:
            raise InvalidJob("Give delay or at, not both.")
        if replace and actor.unique_on is None:
            raise InvalidJob(
                f"replace=True needs unique= on {actor.actor_name}, to find its equals."
            )
        job = sender.prepare(
            args,
            kwargs or {},
            _seconds_of(delay, actor.queue_name),
            start_time(at, actor.queue_name),
        )
        sender.send([job], replace)
        return _Message(actor.queue_name, actor.actor_name, args, kwargs or {}, {}, job.id)

    def send_many(
        self,
        calls: Iterable[Sequence[Any] | Mapping[str, Any]],
        *,
        delay: timedelta | float | None = None,
        priority: Priority | None = None,
        expires: timedelta | datetime | None = None,
    ) -> int:
        """One job for each tuple of arguments (or dict of them). Streams; returns the count."""
        sender, seconds = (
            Sender(self._actor, self._using, priority, expires),
            _seconds_of(delay, self._actor.queue_name),
        )
        return sender.send_all(sender.prepare(*_split(call), seconds) for call in calls)

    def cancel(self, /, **key: Any) -> int:
        """Cancel the waiting and delayed jobs that have that `unique` key, and count them."""
        runtime, wanted = current_runtime(), UniqueKey.from_values(self._actor, key)
        if not runtime.queues.stores(self._actor.queue_name):
            return 0
        cancel = partial(cancel_equals, runtime, key=wanted, reason=CANCELLED_REASON)
        owner = owner_for(runtime, self._using)
        return cancel_with_what_is_owed(runtime, owner, cancel, wanted.under([self._actor.lane]))


class Actor(Sending[P, R], DeclaredActor[P, R]):
    def __init__(self, function: Callable[P, R], options: ActorOptions) -> None:
        Sending.__init__(self, self, None)
        DeclaredActor.__init__(self, function, options, ShopBroker())

    def using(self, session: Any) -> Sending[P, R]:
        """Send in that Session's or Connection's transaction: no commit, no job."""
        if session is None:
            raise InvalidJob("using() takes a Session or a Connection, not None.")
        return Sending(self, session)

    def message_with_options(
        self, *, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None, **options: Any
    ) -> dramatiq.Message[R]:
        if options:
            _refuse_options(options)
        return _Message(self.queue_name, self.actor_name, args, kwargs or {}, {})


def _seconds_of(delay: object, queue: str) -> float:
    if delay is None:
        return 0
    if isinstance(delay, timedelta):
        delay = delay.total_seconds() * 1000
    if not checks.is_number(delay) or not isinstance(delay, int | float):
        raise InvalidJob("delay is a timedelta, or a number of milliseconds.")
    if delay / 1000 > _LONGEST_DELAY:
        raise InvalidJob("delay is over ten years. It is a length of time, not a date.")
    if delay / 1000 > _LONGEST_WITH_NO_QUEUE and not current_runtime().queues.stores(queue):
        raise InvalidJob(
            f"delay is over a minute, and with no queue the job would run now. Set {MAIN_VARIABLE}."
        )
    return max(0, delay / 1000)


def start_time(at: object, queue: str) -> float:
    """As seconds since 1970, which no change of the clocks can shift. Zero stands for now."""
    if at is None:
        return 0
    if not isinstance(at, datetime) or at.utcoffset() is None:
        raise InvalidJob(
            "at is a datetime with a time zone, such as "
            'datetime(2030, 1, 9, 8, 0, tzinfo=ZoneInfo("Europe/Paris")).'
        )
    seconds = at.timestamp() - time.time()
    if seconds > _LONGEST_DELAY:
        raise InvalidJob("at is over ten years away. Check its year.")
    if seconds > 0 and not current_runtime().queues.stores(queue):
        raise InvalidJob(
            f"at is in the future, and with no queue the job would run now. Set {MAIN_VARIABLE}."
        )
    return at.timestamp()


def _split(call: object) -> tuple[Sequence[Any], Mapping[str, Any]]:
    if isinstance(call, Mapping):
        return (), call
    if isinstance(call, Sequence) and not isinstance(call, str | bytes):
        return call, {}
    raise InvalidJob("send_many takes a tuple of arguments for each job: ((i,) for i in ids).")


class _Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> Actor[P, R]: ...


@overload
def actor(function: Callable[P, R], /, **options: Unpack[ActorOptions]) -> Actor[P, R]: ...
@overload
def actor(**options: Unpack[ActorOptions]) -> _Decorator: ...
def actor(function: Callable[P, R] | None = None, /, **options: Unpack[ActorOptions]) -> Any:
    """Declare a function whose calls can be sent as jobs."""

    def declare(function: Callable[P, R]) -> Actor[P, R]:
        if not callable(function):
            raise ConfigurationError('Options go by name: @shop.actor(queue_name="...").')
        require_plain_function(function, may_be_async=True)
        try:
            declared = Actor(function, options)
        except ConfigurationError as error:
            raise ConfigurationError(f"{dotted_path(function)}: {error}") from None
        registry.actors.add(declared.actor_name, declared, function)
        return declared

    return declare if function is None else declare(function)
