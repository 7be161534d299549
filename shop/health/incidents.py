"""Work that is not getting done: what is worth an alert."""

from collections.abc import Iterator

from sqlalchemy import Connection, select

from shop.actors.mail.settings import account_of
from shop.actors.mail.troubles import MAILING_MAIL, ORDER_MAIL, find_trouble
from shop.actors.transfers.records import MOSTLY_REFUSED, STOPPED, unheeded_imports
from shop.brokers.sql.counting import oldest_over_limit
from shop.brokers.sql.polling import due_lines
from shop.config import positive_number
from shop.db.dialects import read_clock
from shop.db.tables import jobs
from shop.errors import Unavailable
from shop.failed.listing import COUNT_CAP, Selection, count_failed
from shop.health.findings import Finding, critical, warning
from shop.health.servers import brokers
from shop.health.statistics import read_measures
from shop.health.stats import Stats
from shop.host import registry, switches
from shop.host.presence import RESTART_WITHIN, absence_from, crashes_in_a_row
from shop.host.runtime import Runtime
from shop.limits.admission import is_at_its_limit
from shop.limits.waits import actors_with_held_keys
from shop.schedule.status import statuses

_LONG_JOB = 3600
# A job is unusual at this many times its actor's longest success, once there have been enough.
_UNUSUAL_TIMES, _UNUSUAL_AFTER, _ENOUGH_RUNS = 5, 60, 5
# More than one job's attempts.
_FAILURES_IN_A_ROW = 5
# Within an hour: so many of an actor's jobs, and that share of them.
_MANY_EXPIRED, _EXPIRED_SHARE = 10, 0.05
# More than one job causes before it is tried apart.
_CRASHES, _CRASHES_WITHIN = 3, 600


def longest_wait(runtime: Runtime) -> float:
    return positive_number(runtime.config.get("SHOP_MAX_WAIT") or "600", "SHOP_MAX_WAIT")


def incidents(runtime: Runtime, stats: Stats, max_wait: float) -> Iterator[Finding]:
    yield from brokers(runtime, stats)
    yield from _stalled_queues(runtime, stats, max_wait)
    if stats.failed:
        count = f"{COUNT_CAP}+" if stats.failed > COUNT_CAP else stats.failed
        yield warning("failed-jobs", count=count)
    with runtime.database.read() as connection:
        crashes = crashes_in_a_row(connection, _CRASHES_WITHIN)
    if crashes >= _CRASHES:
        yield critical("crash-loop", count=crashes)
    yield from _held_mailers(runtime)
    for check, mishap in (("import-stopped", STOPPED), ("import-refused", MOSTLY_REFUSED)):
        for number in unheeded_imports(runtime, mishap)[-5:]:
            yield warning(check, number=number)
    yield from _unusual_actors(runtime, stats, max_wait)
    for task in statuses(runtime):
        if task.reason:
            yield warning("task-failed", task=task.name)
        if task.is_late:
            yield warning("task-slow" if task.result == "running" else "task-late", task=task.name)
        if task.other_schedule:
            yield warning("task-differs", task=task.name, theirs=task.other_schedule)


def _stalled_queues(runtime: Runtime, stats: Stats, seconds: float) -> Iterator[Finding]:
    for counted in stats.queues:
        name, age = counted.queue.name, counted.counts.oldest_seconds
        if counted.paused or not counted.counts.waiting:
            continue
        with runtime.database.read() as connection:
            absence = absence_from(connection, name)
        # RabbitMQ does not say how long a job has waited.
        waited = absence.seconds if age is None else age
        if absence.is_too_long(seconds) and waited > min(seconds, RESTART_WITHIN):
            yield critical("unserved", queue=name)
            continue
        if waited <= seconds:
            continue
        with runtime.database.read() as connection:
            causes = list(_causes_of_waits(runtime, connection, counted.queue.row_name, seconds))
        for check, actor in dict.fromkeys(causes or [("behind", "")]):
            # Held mail has a finding of its own.
            if check != "long-hold" or actor not in (ORDER_MAIL, MAILING_MAIL):
                yield warning(check, queue=name, actor=actor, seconds=f"{seconds:g}")


def _causes_of_waits(
    runtime: Runtime, connection: Connection, row_name: str, seconds: float
) -> Iterator[tuple[str, str]]:
    """For each lane whose jobs have waited that long, a check and its actor.

    More workers help only those that are merely behind.
    """
    long_ago, held_keys = read_clock(connection) - seconds, actors_with_held_keys(connection)
    due = [(line.lane, at, False) for line, at in list(due_lines(connection.execute, row_name))]
    blocked = [(lane, at, True) for lane, at in oldest_over_limit(connection, row_name).items()]
    for lane, due_at, is_blocked in due + blocked:
        if due_at >= long_ago:
            continue
        known = registry.actors.named(lane)
        actor = known.value.actor_name if known else lane
        if switches.time_of(connection, switches.HOLD, lane) is not None:
            yield "long-hold", actor
        elif is_blocked:
            yield "long-hold" if actor in held_keys else "over-limit", actor
        elif is_at_its_limit(connection, lane, known and known.value.flow_in(runtime)):
            yield "at-limit", actor
        else:
            yield "behind", ""


def _held_mailers(runtime: Runtime) -> Iterator[Finding]:
    accounts = {ORDER_MAIL: account_of(runtime, False), MAILING_MAIL: account_of(runtime, True)}
    with runtime.database.read() as connection:
        troubles = {
            trouble.reason: max(0, round(trouble.next_try_in))
            for actor, account in accounts.items()
            if (trouble := find_trouble(connection, account))
            and connection.scalar(select(jobs.c.id).filter_by(actor=actor).limit(1))
        }
    for cause, seconds in troubles.items():
        yield critical("mailer-held", cause=cause, seconds=seconds)


def _unusual_actors(runtime: Runtime, stats: Stats, max_wait: float) -> Iterator[Finding]:
    with runtime.database.read() as connection:
        attempts, last_hour = read_measures(connection), read_measures(connection, 60)
    for actor, seen in last_hour.items():
        if seen.expired >= max(_MANY_EXPIRED, (seen.done + seen.expired) * _EXPIRED_SHARE):
            yield warning("expiring", actor=actor, count=seen.expired)
    for actor, seen in attempts.items():
        # With no retry to come and no failed job left, someone has dealt with it.
        if seen.failures_in_a_row >= _FAILURES_IN_A_ROW and (
            seen.retry_in > -_UNUSUAL_AFTER or (stats.failed and _has_failed_jobs(runtime, actor))
        ):
            yield warning("actor-failing", actor=actor, count=seen.failures_in_a_row)
    for worker, _ in stats.workers:
        for job in worker.report.running:
            limit: float = _LONG_JOB
            if (usual := attempts.get(job.actor)) and usual.done >= _ENOUGH_RUNS:
                floor = min(max_wait, _UNUSUAL_AFTER)
                limit = min(limit, max(floor, usual.longest_run * _UNUSUAL_TIMES))
            if job.seconds > limit:
                facts = {"job": job.id, "actor": job.actor, "seconds": job.seconds}
                yield warning("long-job", worker=worker.name, **facts)


def _has_failed_jobs(runtime: Runtime, actor: str) -> bool:
    try:
        return count_failed(runtime, Selection(actor=actor), cap=1) > 0
    except Unavailable:
        return True
