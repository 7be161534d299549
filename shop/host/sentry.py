"""One Sentry event for each failed attempt, if the host has called `sentry_sdk.init()`."""

import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shop.jobs.job import Job

# The `extra` of a log line whose failure has its event already. SDK 2 would make a second.
REPORTED = {"shop_is_reported": True}


def _sdk() -> Any:
    sdk = sys.modules.get("sentry_sdk")
    return sdk if sdk and hasattr(sdk, "new_scope") and sdk.is_initialized() else None


def report(job: "Job | None", failure: BaseException | str, may_quote: bool = False) -> None:
    """A text stands for a failure that had no exception, such as a crash."""
    if (sdk := _sdk()) is None:
        return
    _drop_second_events(sdk)
    # Nothing that goes wrong here may change what becomes of the job.
    with suppress(Exception), sdk.new_scope() as scope:
        for each in _filters(sdk, may_quote):
            scope.add_event_processor(each)
        if job:
            scope.set_transaction_name(job.actor, "task")
            tags = {"actor": job.actor, "queue": job.queue, "job_id": job.id}
            for name, value in (tags | {"attempt": str(job.attempt)}).items():
                scope.set_tag(name, value)
        if isinstance(failure, str):
            # With no `threads`, the SDK would add our own stack, and its variables.
            sdk.capture_event({"message": failure, "level": "error", "threads": {"values": []}})
        else:
            sdk.capture_exception(failure)


def reduce_every_event(may_quote: bool) -> None:
    """In a worker, where the SDK also reports a job's dying thread, and what a job logs."""
    if sdk := _sdk():
        for each in _filters(sdk, may_quote):
            sdk.scope.add_global_event_processor(each)


def _filters(sdk: Any, may_quote: bool) -> list[Any]:
    if _allows_personal_data(sdk.get_client().options, may_quote):
        return [_without_variables]
    return [_without_variables, _without_texts]


def _allows_personal_data(options: dict[str, Any], in_logs: bool) -> bool:
    if "send_default_pii" in options:
        return bool(options["send_default_pii"])
    # SDK 3 collects it by default, which is no choice that the host has made.
    return in_logs and bool(options["data_collection"]["user_info"])


def _without_variables(event: dict[str, Any], _hint: Any) -> dict[str, Any]:
    for exception in event.get("exception", {}).get("values", ()):
        for frame in (exception.get("stacktrace") or {}).get("frames", ()):
            frame.pop("vars", None)
    # A query's parameters are usually the job's arguments.
    for crumb in event.get("breadcrumbs", {}).get("values", ()):
        (crumb.get("data") or {}).pop("db.params", None)
    return event


def _without_texts(event: dict[str, Any], _hint: Any) -> dict[str, Any]:
    for exception in event.get("exception", {}).get("values", ()):
        exception["value"] = ""
    return event


@cache
def _drop_second_events(sdk: Any) -> None:
    def unless_reported(event: Any, hint: Any) -> Any:
        return None if getattr(hint.get("log_record"), "shop_is_reported", False) else event

    sdk.scope.add_global_event_processor(unless_reported)


def sample_no_spans() -> None:
    """For this thread and those that it starts. Each job has a scope, and a trace, of its own."""
    if sdk := _sdk():
        sdk.continue_trace({"sentry-trace": f"{secrets.token_hex(16)}-{secrets.token_hex(8)}-0"})


@contextmanager
def unseen() -> Iterator[None]:
    """For requests whose URLs hold a token. They leave no breadcrumb, and no span that is sent."""
    if (sdk := _sdk()) is None:
        yield
        return
    with sdk.isolation_scope(), sdk.new_scope() as scope:
        scope.clear()
        sample_no_spans()
        yield
