"""Whether the databases and the brokers will work. Each is asked to write, not only to answer."""

from collections.abc import Iterator
from contextlib import suppress

from sqlalchemy.exc import DBAPIError

from shop.db import server_checks
from shop.db.database import Database
from shop.errors import Locked, SchemaError, Unavailable
from shop.health.findings import Finding, critical, note, warning
from shop.health.stats import Stats
from shop.host.runtime import Runtime

_NEARLY_FULL = 0.8
# Seconds for which a transaction may be open before it is mentioned, and before it is a warning.
_MENTIONED_AFTER, _OLD_AFTER = 10, 300


def unwritable_databases(runtime: Runtime, lock_wait: float = 5) -> Iterator[Finding]:
    # Without a queue, jobs need no table.
    pending = critical if runtime.is_queued() else warning
    for database in dict.fromkeys([runtime.database, runtime.failure_database]):
        try:
            server_checks.try_a_write(database, lock_wait)
        except SchemaError:
            yield pending("migrations", name=database.name)
        except Locked:
            yield warning("database-locked", name=database.name)
        except Unavailable as error:
            yield unusable(database, error)


def unusable(database: Database, error: Exception) -> Finding:
    text = str(error if isinstance(error, Unavailable) else database.unavailable(error))
    cause = text.removeprefix(f"The database {database.name} cannot be used: ")
    return critical("database", name=database.name, cause=cause[:1].upper() + cause[1:])


def is_blocking(runtime: Runtime, finding: Finding) -> bool:
    """All goes on without the failed jobs' own database, and so must the doctor."""
    return finding.check != "database" or finding.facts["name"] == runtime.database.name


def database_settings(runtime: Runtime, max_wait: float) -> Iterator[Finding]:
    from shop.db.migrate import outdated_modules

    database = runtime.database
    for module in outdated_modules(database, runtime.modules.migration_folders()):
        yield critical("migrations", name=module)
    # A database that takes no write has its own finding.
    with suppress(DBAPIError, Unavailable):
        server_checks.refuse_false_locks(database)
    with database.read() as connection:
        server_checks.refuse_an_unfit_server(connection, database.name)
        if server_checks.has_small_packets(connection):
            yield warning("small-packets", name=database.name)
        if server_checks.hides_transactions(connection):
            yield note("transactions-hidden")
        try:
            transactions = server_checks.open_transactions(connection)
        except DBAPIError:
            yield note("transactions-hidden")
            return
    old_after = max(2, min(max_wait, _OLD_AFTER))
    ours = [each for each in transactions if each.is_on_this_database and each.seconds > old_after]
    for each in ours[:1] or [each for each in transactions[:1] if each.seconds > _MENTIONED_AFTER]:
        facts = {"session": each.session, "seconds": round(each.seconds)}
        yield (warning if ours else note)("old-transaction", **facts)


def brokers(runtime: Runtime, stats: Stats) -> Iterator[Finding]:
    for server, counted in {each.queue.server: each for each in stats.queues}.items():
        if server is None:
            continue
        transport = runtime.queues.broker(counted.queue)
        try:
            if counted.outage:
                raise counted.outage
            transport.try_a_write()
        except Unavailable as error:
            yield critical("broker", server=str(server), cause=str(error))
            continue
        if why := runtime.queues.why_not_its_broker(counted.queue):
            yield note("broker-unused", server=str(server), cause=why)
            continue
        # Hosted servers often forbid the question.
        with suppress(Unavailable):
            memory = transport.memory()
            if memory.may_evict and not server.is_volatile:
                yield warning("eviction", server=str(server))
            if memory.share_used > _NEARLY_FULL:
                percent = round(memory.share_used * 100)
                yield warning("broker-filling", server=str(server), percent=percent)


def left_by_dramatiq(runtime: Runtime, stats: Stats) -> Iterator[Finding]:
    for queue in (each.queue for each in stats.queues if each.queue.server and not each.outage):
        with suppress(Unavailable):
            if count := runtime.queues.broker(queue).delayed_by_dramatiq():
                yield warning("dramatiq-delayed", name=f"{queue.stored_as}.DQ", count=count)
