from shop import catalog as catalog
from shop import mail, transfers
from shop import testing as testing
from shop.actors.forget.erasing import forget
from shop.actors.notify import notify
from shop.admin.rights import Admin
from shop.batches.block import Batch, batch, cancel_batch, find_batch
from shop.errors import RetryLater, ShopError, Snooze, UnrecoverableError, UserFacingError
from shop.extension import Shop
from shop.host.controls import clear_cache, stop_workers
from shop.host.events import Event, dispatch, has_listeners, listen
from shop.host.own_tables import include_name
from shop.host.registry import command, on_cache_clear, on_reset
from shop.host.settings import set_setting, setting
from shop.host.tracing import Tracing
from shop.host.transactions import transaction
from shop.jobs.job import Job, current_job
from shop.records.cancelling import cancel_job
from shop.records.finding import JobRecord, find_job
from shop.schedule.tasks import recurring
from shop.sending.actors import actor
from shop.worker.sql_broker import SqlBroker

__all__ = [
    "Admin",
    "Batch",
    "Event",
    "Job",
    "JobRecord",
    "RetryLater",
    "Shop",
    "ShopError",
    "Snooze",
    "SqlBroker",
    "Tracing",
    "UnrecoverableError",
    "UserFacingError",
    "actor",
    "batch",
    "cancel_batch",
    "cancel_job",
    "clear_cache",
    "command",
    "current_job",
    "dispatch",
    "find_batch",
    "find_job",
    "forget",
    "has_listeners",
    "include_name",
    "listen",
    "mail",
    "notify",
    "on_cache_clear",
    "on_reset",
    "recurring",
    "set_setting",
    "setting",
    "stop_workers",
    "transaction",
    "transfers",
]
