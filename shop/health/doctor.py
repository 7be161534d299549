"""Looking for the failures that would otherwise be silent."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError

from shop.actors.mail.settings import describe_mailer, is_null_mailer, usable_mailer
from shop.actors.notify.channels import checked_urls
from shop.brokers.codec import actor_named_in
from shop.brokers.sql.counting import stored_bodies
from shop.config import positive_number
from shop.db.presence import was_served
from shop.errors import Refused, SchemaError, ShopError, Unavailable, Unreadable
from shop.failed.listing import COUNT_CAP
from shop.health.findings import Finding, critical, warning
from shop.health.setup import current_setup
from shop.health.stats import Stats, gather_stats
from shop.jobs.allow_list import read_job
from shop.jobs.runner import check_arguments
from shop.jobs.runtime import Runtime
from shop.schedule.runs import statuses

ALERT_URLS = "SHOP_ALERT_URLS"
_LATE_TASK = 600


def longest_wait(runtime: Runtime) -> float:
    return positive_number(runtime.config.get("SHOP_MAX_WAIT") or "600", "SHOP_MAX_WAIT")


def examine(
    runtime: Runtime,
    max_wait: float | None = None,
    stats: Stats | None = None,
    most_jobs: int | None = None,
) -> list[Finding]:
    """The gravest first. `most_jobs` bounds how many waiting jobs are read, for a page."""
    found: list[Finding] = []
    try:
        runtime.config.check()
        found += _databases(runtime)
        if not any(finding.check == "database" for finding in found):
            found += _surroundings(runtime)
            with suppress(SchemaError):
                stats = stats or gather_stats(runtime, failed_cap=COUNT_CAP)
                found += incidents(runtime, stats, max_wait)
                found += _queues(runtime, stats)
                found += _workers(runtime, stats)
                found += _unreadable_jobs(runtime, most_jobs)
    except (Unavailable, SQLAlchemyError):
        found.append(critical("database", name=runtime.database.name))
    except ShopError as error:
        found.append(critical("settings", cause=str(error)))
    return sorted(found, key=lambda finding: -finding.level)


def incidents(runtime: Runtime, stats: Stats, max_wait: float | None) -> Iterator[Finding]:
    """What is worth an alert."""
    seconds = longest_wait(runtime) if max_wait is None else max_wait
    for server in dict.fromkeys(counted.queue.server for counted in stats.queues if counted.outage):
        yield critical("broker", server=str(server))
    for counted in stats.queues:
        name, age = counted.queue.name, counted.counts.oldest_seconds
        if counted.paused or not counted.counts.waiting or (age is not None and age <= seconds):
            continue
        if age is None:
            with runtime.database.read() as connection:
                if was_served(connection, name, within=seconds):
                    continue
        facts = {"queue": name, "seconds": f"{seconds:g}"}
        yield warning("behind", **facts) if counted.workers else critical("unserved", **facts)
    if stats.failed:
        yield warning(
            "failed-jobs", count=f"{COUNT_CAP}+" if stats.failed > COUNT_CAP else stats.failed
        )
    for task in statuses(runtime):
        if task.reason:
            yield warning("task-failed", task=task.name)
        if task.seconds_late > _LATE_TASK:
            yield warning("task-slow" if task.result == "running" else "task-late", task=task.name)


def _databases(runtime: Runtime) -> Iterator[Finding]:
    from shop.db.migrate import outdated_modules

    # Without a queue, jobs need no table.
    pending = critical if runtime.is_queued() else warning
    for database in dict.fromkeys([runtime.database, runtime.failure_database]):
        try:
            database.require_schema()
            with database.read():
                pass
            if database is runtime.database:
                for module in outdated_modules(database, runtime.modules.migration_folders()):
                    yield critical("migrations", name=module)
        except SchemaError:
            yield pending("migrations", name=database.name)
        except Unavailable:
            yield critical("database", name=database.name)


def _surroundings(runtime: Runtime) -> Iterator[Finding]:
    try:
        if runtime.config.get(ALERT_URLS):
            checked_urls(runtime.config, ALERT_URLS)
    except Refused as error:
        yield critical("settings", cause=str(error))
    with suppress(SchemaError):
        if not current_setup(runtime).data_folder_id:
            yield critical("folder-unwritable", folder=str(runtime.config.data_folder))
        if is_null_mailer(runtime):
            yield (critical if runtime.config.environment == "prod" else warning)("null-mailer")
        elif describe_mailer(runtime) == "none":
            yield warning("no-mailer")
        else:
            try:
                usable_mailer(runtime)
                usable_mailer(runtime, for_mailing=True)
            except Refused as error:
                yield critical("settings", cause=str(error))


def _queues(runtime: Runtime, stats: Stats) -> Iterator[Finding]:
    for counted in stats.queues:
        if counted.paused:
            yield warning("paused", queue=counted.queue.name)
    reachable = {
        counted.queue.server: counted.queue for counted in stats.queues if not counted.outage
    }
    for server, queue in reachable.items():
        # Hosted servers often forbid the question.
        with suppress(Unavailable):
            if server and runtime.queues.transport(queue).may_evict():
                yield warning("eviction", server=str(server))
    for name, count in stats.strays.items():
        if count:
            yield critical("strays", queue=name, count=count)


def _workers(runtime: Runtime, stats: Stats) -> Iterator[Finding]:
    here = current_setup(runtime)
    dsns = json.loads(here.transports)
    for worker, _ in stats.workers:
        name = f"{worker.host}:{worker.process}"
        pairs = [
            ("release", worker.code_release, here.code_release),
            ("interpreter", worker.interpreter, here.interpreter),
            ("mailer", worker.mailer, here.mailer),
        ]
        pairs += [
            ("DSN", dsn, dsns[queue])
            for queue, dsn in json.loads(worker.transports).items()
            if worker.serves(queue) and dsns.get(queue, dsn) != dsn
        ][:1]
        for what, theirs, ours in pairs:
            if theirs != ours:
                yield warning("worker-differs", worker=name, what=what, theirs=theirs, ours=ours)
        if here.data_folder_id and worker.data_folder_id != here.data_folder_id:
            yield warning("folder-unshared", worker=name)


def _unreadable_jobs(runtime: Runtime, most: int | None) -> Iterator[Finding]:
    queues = {queue.row_name: queue for queue in runtime.all_queues().values()}
    counts: Counter[tuple[str, str]] = Counter()
    with runtime.database.read() as connection:
        for row_name, body in stored_bodies(connection, most=most):
            try:
                if row_name in queues:
                    check_arguments(runtime, read_job(runtime, queues[row_name], body))
            except Unreadable as error:
                counts[actor_named_in(body), str(error)] += 1
    for (actor, cause), count in counts.most_common(10):
        yield warning("unreadable", actor=actor, count=count, cause=cause)
