"""What an operator can do to running workers. Each signal is a row, so it crosses servers."""

import time

import sqlalchemy as sa

from shop.db.tables import jobs
from shop.errors import WrongName, unknown_name
from shop.host import registry, switches
from shop.host.runtime import Runtime, current_runtime
from shop.host.switch_cache import FRESH_FOR
from shop.host.transactions import transaction


def stop_workers() -> None:
    """Make every worker that has started by now finish its running jobs, and exit."""
    current_runtime().database.require_schema()
    with transaction() as session:
        switches.request_restart(session.connection())


def clear_cache() -> None:
    """Drop compiled templates and the caches that modules registered, and restart the workers."""
    runtime = current_runtime()
    runtime.modules.load()
    templates = runtime.app.jinja_env
    for cache in (templates.cache, templates.bytecode_cache):
        if cache is not None:
            cache.clear()
    try:
        for hook in list(registry.cache_hooks.values()):
            if runtime.modules.applies(hook.python_module):
                hook.value()
    finally:
        stop_workers()


def pause_queue(runtime: Runtime, queue: str, paused: bool) -> None:
    runtime.queues_named([queue])
    _flip(runtime, switches.PAUSED, queue, paused)


def turn_module(runtime: Runtime, name: str, on: bool) -> None:
    if name not in runtime.modules.names:
        raise WrongName(
            f"{unknown_name('module', name, runtime.modules.names)} They come from SHOP_MODULES."
        )
    _flip(runtime, switches.MODULE_OFF, name, not on)


def _flip(runtime: Runtime, kind: str, name: str, on: bool) -> None:
    with runtime.database.write() as connection:
        switches.set_switch(connection, kind, name, on)
        if kind == switches.MODULE_OFF:
            switches.request_restart(connection)
    # By the time this returns, every process has dropped what it knew before.
    time.sleep(FRESH_FOR)
    runtime.switch_cache.refresh()


def jobs_waiting_for(runtime: Runtime, module: str) -> tuple[int, int]:
    """The module's jobs in SQL, and all jobs in the brokers' queues that it sends to."""
    runtime.modules.load()
    actors = [
        entry.value
        for entry in registry.actors.values()
        if runtime.modules.owner_of(entry.python_module) == module
    ]
    with runtime.database.read() as connection:
        names = [name for actor in actors for name in actor.names]
        stored = connection.execute(sa.select(sa.func.count()).where(jobs.c.actor.in_(names)))
        in_sql = stored.scalar_one()
    queues = {runtime.queues.named(actor.queue_name) for actor in actors}
    return (
        in_sql,
        sum(runtime.queues.broker(queue).counts().waiting for queue in queues if queue.server),
    )
