"""The host's own middleware, which get a Dramatiq message and run in the job's contexts."""

from typing import Any

from dramatiq import Message, MessageProxy, Middleware
from dramatiq.middleware import SkipMessage

from shop.errors import Refused
from shop.host.middleware import HostMiddleware
from shop.jobs.delivery import Delivery


class HostHooks(Middleware):
    """An error before the actor fails the attempt. One after it is logged and passed over."""

    def before_process_message(self, broker: Any, message: Any) -> None:
        broker.boot_thread()
        message.scope.context.run(_call_before, broker, message)

    def after_process_message(
        self,
        broker: Any,
        message: Any,
        *,
        result: Any = None,
        exception: BaseException | None = None,
    ) -> None:
        proxy, message.message = message.message, None
        if proxy is None:
            return
        if exception is not None:
            proxy.stuff_exception(exception)
        end = {"result": result} if exception is None else {"exception": exception}
        message.scope.context.run(broker.notify, "after_process_message", proxy, **end)
        if exception is None or isinstance(exception, SkipMessage):
            _refuse_if_failed(proxy)


def _call_before(broker: HostMiddleware, delivery: Delivery) -> None:
    job = delivery.job
    assert job
    args, kwargs = job.load_arguments()
    options, sent_at = job.envelope.options, job.envelope.message_timestamp
    delivery.message = proxy = MessageProxy(
        Message(job.queue, job.actor, tuple(args), {**kwargs}, options, job.id, sent_at)
    )
    for each in broker.middleware:
        each.before_process_message(broker, proxy)
        _refuse_if_failed(proxy)


def _refuse_if_failed(proxy: MessageProxy) -> None:
    if proxy.failed:
        raise Refused("A middleware marked the job as failed.")
