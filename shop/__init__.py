"""Background jobs for Python web shops. Importing this opens nothing and reads no setting.

Each name is loaded when it is first used. `__init__.pyi` has them for type checkers.
"""

from importlib import import_module
from typing import Any

# At once, as it must see the host's writes that come before the first send.
import_module("shop.host.other_sessions")

_NAMES = {
    "actors.forget.erasing": "forget",
    "actors.notify": "notify",
    "admin.rights": "Admin",
    "batches.block": "Batch batch cancel_batch find_batch",
    "errors": "RetryLater ShopError Snooze UnrecoverableError UserFacingError",
    "extension": "Shop",
    "host.controls": "clear_cache stop_workers",
    "host.events": "Event dispatch has_listeners listen",
    "host.own_tables": "include_name",
    "host.registry": "command on_cache_clear on_reset",
    "host.settings": "set_setting setting",
    "host.tracing": "Tracing",
    "host.transactions": "transaction",
    "jobs.job": "Job current_job",
    "records.cancelling": "cancel_job",
    "records.finding": "JobRecord find_job",
    "schedule.tasks": "recurring",
    "sending.actors": "actor",
    "worker.sql_broker": "SqlBroker",
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}
__all__ = sorted([*_HOMES, "mail", "transfers"])


def __getattr__(name: str) -> Any:
    if name in ("catalog", "mail", "testing", "transfers"):
        return import_module(f"shop.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'shop' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"shop.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
