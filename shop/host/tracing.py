"""OpenTelemetry: a request and the jobs that it sent are one trace.

A span holds names and ids. It gets no argument, and of an exception only the class.
"""

from typing import Any

import dramatiq

from shop.config import VERSION
from shop.errors import Interrupted, RetryLater, Snooze, missing_extra
from shop.host.run import current_run

_OPTION = "trace_context"


class Tracing(dramatiq.Middleware):
    """For `Shop(middleware=[shop.Tracing()])`. It uses the global tracer provider."""

    def __init__(self) -> None:
        try:
            from opentelemetry import context, propagate, trace
        except ImportError:
            raise missing_extra("shop.Tracing", "otel") from None
        self._context, self._propagate, self._trace = context, propagate, trace
        self._tracer = trace.get_tracer("shop-jobs", VERSION)

    def before_enqueue(self, broker: Any, message: Any, delay: int | None) -> None:
        kind = self._trace.SpanKind.PRODUCER
        with self._trace.use_span(self._start("send", kind, message), end_on_exit=True):
            self._propagate.inject(message.options.setdefault(_OPTION, {}))

    def before_process_message(self, broker: Any, message: Any) -> None:
        carried = message.options.get(_OPTION)
        # Anyone who can write to the queue may have written it.
        headers = carried.items() if isinstance(carried, dict) else ()
        sender = self._propagate.extract(
            {name: text for name, text in headers if type(text) is str}
        )
        span = self._start("process", self._trace.SpanKind.CONSUMER, message, sender)
        if job := current_run().job:
            span.set_attribute("shop.job.attempt", job.attempt)
        message.shop_span = (
            span,
            self._context.attach(self._trace.set_span_in_context(span, sender)),
        )

    def after_process_message(
        self, broker: Any, message: Any, *, result: Any = None, exception: Any = None
    ) -> None:
        # There is none if an earlier middleware has raised.
        if not hasattr(message, "shop_span"):
            return
        span, token = message.shop_span
        if exception is not None and not isinstance(exception, RetryLater | Snooze | Interrupted):
            span.set_attribute("error.type", type(exception).__qualname__)
            span.set_status(self._trace.StatusCode.ERROR)
        span.end()
        self._context.detach(token)

    def _start(self, operation: str, kind: Any, message: Any, parent: Any = None) -> Any:
        attributes = {
            "messaging.system": "shop-jobs",
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
            "messaging.destination.name": message.queue_name,
            "messaging.message.id": message.message_id,
            "shop.job.actor": message.actor_name,
        }
        return self._tracer.start_span(
            f"{operation} {message.queue_name}", parent, kind, attributes
        )
