"""Looking for the failures that would otherwise be silent."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from shop.actors.mail.settings import describe_mailer, is_null_mailer, usable_mailer
from shop.actors.mail.troubles import MAILING_MAIL, ORDER_MAIL
from shop.actors.notify.channels import checked_urls
from shop.actors.transfers import storage
from shop.brokers.codec import actor_named_in
from shop.brokers.dsn import SCHEDULER
from shop.brokers.sql.counting import stored_bodies
from shop.db.deadlines import waiting_at_most
from shop.db.dialects import read_clock
from shop.db.tables import jobs
from shop.errors import Locked, Refused, SchemaError, ShopError, Unavailable, Unreadable
from shop.failed.listing import COUNT_CAP
from shop.health.findings import Finding, critical, note, warning
from shop.health.incidents import incidents, longest_wait
from shop.health.servers import (
    database_settings,
    is_blocking,
    left_by_dramatiq,
    unusable,
    unwritable_databases,
)
from shop.health.setup import current_setup
from shop.health.stats import Stats, gather_stats
from shop.host import registry, switches
from shop.host.presence import absence_from
from shop.host.runtime import Runtime
from shop.jobs.reading import check_arguments, read_job
from shop.limits.waits import actors_with_held_keys, blockages
from shop.schedule.status import note_tasks, scheduler_has_stopped, scheduler_never_ran
from shop.schedule.tasks import PURGES, tasks_of

ALERT_URLS = "SHOP_ALERT_URLS"
# How long the doctor waits for each answer of a database, but for those that read every job.
TIMEOUT = 10.0
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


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
        seconds = longest_wait(runtime) if max_wait is None else max_wait
        with waiting_at_most(TIMEOUT):
            # A page must not wait for an import to end.
            found += unwritable_databases(runtime, lock_wait=5 if most_jobs is None else 0.5)
        if not any(each.check == "database" and is_blocking(runtime, each) for each in found):
            found += _surroundings(runtime)
            with suppress(SchemaError):
                found += database_settings(runtime, seconds)
                with suppress(Locked):
                    note_tasks(runtime)
                stats = stats or gather_stats(runtime, failed_cap=COUNT_CAP)
                found += incidents(runtime, stats, seconds)
                found += _queues(runtime, stats, seconds, found)
                found += left_by_dramatiq(runtime, stats)
                found += _scheduler(runtime, seconds)
                found += _holds(runtime)
                found += _workers(runtime, stats)
                found += _unreadable_jobs(runtime, most_jobs)
    except (Unavailable, SQLAlchemyError) as error:
        found.append(unusable(runtime.database, error))
    except ShopError as error:
        found.append(critical("settings", cause=str(error)))
    return sorted(found, key=lambda finding: -finding.level)


def _surroundings(runtime: Runtime) -> Iterator[Finding]:
    try:
        if runtime.config.get(ALERT_URLS):
            checked_urls(runtime.config, ALERT_URLS)
    except Refused as error:
        yield critical("settings", cause=str(error))
    try:
        if storage.files_url(runtime):
            storage.try_a_write(runtime)
    except ShopError as error:
        yield critical("files-unwritable", cause=str(error))
    uri = runtime.config.default_uri
    if runtime.config.environment == "prod" and urlsplit(uri).hostname in _THIS_MACHINE:
        yield note("localhost", uri=uri)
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


def _queues(
    runtime: Runtime, stats: Stats, max_wait: float, found: list[Finding]
) -> Iterator[Finding]:
    unserved = [each.facts["queue"] for each in found if each.check == "unserved"]
    for counted in stats.queues:
        name = counted.queue.name
        if counted.paused:
            yield warning("paused", queue=name)
        elif counted.queue.kind != "sync" and name not in unserved:
            with runtime.database.read() as connection:
                if absence_from(connection, name).is_too_long(max_wait):
                    yield note("idle-queue", queue=name)
    for name, count in stats.strays.items():
        if count:
            yield critical("strays", queue=name, count=count)


def _scheduler(runtime: Runtime, max_wait: float) -> Iterator[Finding]:
    """Before any task is late."""
    with runtime.database.read() as connection:
        is_absent = scheduler_never_ran(connection) or scheduler_has_stopped(connection, max_wait)
    if is_absent and any(
        task.trigger and task.name not in PURGES for task in tasks_of(runtime).values()
    ):
        yield note("no-scheduler")


def _holds(runtime: Runtime) -> Iterator[Finding]:
    with runtime.database.read() as connection:
        moment = read_clock(connection)
        for lane, until in switches.times_of(connection, switches.HOLD).items():
            known = registry.actors.named(lane)
            names = known.value.names if known else (lane,)
            # A hold whose jobs were all cancelled stays until the next one, and holds nothing.
            any_job = select(jobs.c.id).where(jobs.c.actor.in_(names)).limit(1)
            if (
                lane == names[0]
                and lane not in (ORDER_MAIL, MAILING_MAIL)
                and connection.scalar(any_job)
            ):
                yield warning("actor-held", actor=names[-1], seconds=max(0, round(until - moment)))
        for actor, count in actors_with_held_keys(connection).items():
            yield warning("keys-held", actor=actor, count=count)
        for actor, count, failed_job in blockages(runtime, connection):
            if failed_job:
                yield warning("key-held", actor=actor, count=count, job=failed_job)
            else:
                yield note("in-order", actor=actor, count=count)


def _workers(runtime: Runtime, stats: Stats) -> Iterator[Finding]:
    here = current_setup(runtime)
    dsns = json.loads(here.transports)
    for worker, _ in stats.workers:
        # One that serves no queue is on its way out.
        if not worker.queues:
            continue
        name, threads, pool = worker.name, worker.report.threads, worker.report.pool
        if pool is not None and pool < threads and worker.queues != SCHEDULER:
            yield warning("small-pool", worker=name, threads=threads, pool=pool)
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
        if runtime.config.get("SHOP_FILES_URL"):
            continue
        if here.data_folder_id and worker.data_folder_id != here.data_folder_id:
            yield warning("folder-unshared", worker=name)


def _unreadable_jobs(runtime: Runtime, most: int | None) -> Iterator[Finding]:
    queues = runtime.queues_by_row_name()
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
