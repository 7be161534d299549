"""What became of each task's last run, and when the next is due."""

import math
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Any

import sqlalchemy as sa

from shop.brokers.dsn import SCHEDULER
from shop.db.dialects import now, read_clock
from shop.db.tables import tasks
from shop.errors import Locked
from shop.host import switches
from shop.host.presence import RESTART_WITHIN, absence_from
from shop.host.runtime import Runtime
from shop.schedule.runs import INTERRUPTED, next_time_of, signature_of
from shop.schedule.tasks import Task, tasks_of
from shop.texts import with_wording

_c = tasks.c
_FAILURE_KEPT = 31 * 86400
# A crontab may call `shop schedule run` only every few minutes.
_LATE_AFTER = 600


@dataclass(frozen=True)
class TaskStatus:
    name: str
    schedule: str
    last_run: datetime | None
    # "done", "failed" or "running". None before the first run.
    result: str | None
    reason: str | None
    next_run: datetime | None
    is_late: bool
    exception: str | None
    # The schedule that a scheduler last gave it, if that is not this process's.
    other_schedule: str | None
    zone: tzinfo


def note_tasks(runtime: Runtime) -> None:
    """Remember since when each task exists, so that it can be late with no scheduler at all."""
    with runtime.database.read() as connection:
        seen = switches.times_of(connection, switches.TASK_SEEN)
    if new := [
        task.name for task in tasks_of(runtime).values() if task.trigger and task.name not in seen
    ]:
        with runtime.database.write(lock_wait=5) as connection:
            for name in new:
                switches.set_switch(connection, switches.TASK_SEEN, name, True)


def note_a_call_from_cron(runtime: Runtime) -> None:
    """`shop schedule run` stands in for a scheduler, which a click on "Run now" does not."""
    with suppress(Locked), runtime.database.write(lock_wait=5) as connection:
        switches.set_switch(connection, switches.SCHEDULE_RUN, SCHEDULER, True)


def _seconds_since_cron(connection: sa.Connection) -> float:
    called_at = switches.time_of(connection, switches.SCHEDULE_RUN, SCHEDULER)
    return math.inf if called_at is None else read_clock(connection) - called_at


def scheduler_never_ran(connection: sa.Connection) -> bool:
    return (
        absence_from(connection, SCHEDULER).seconds == _seconds_since_cron(connection) == math.inf
    )


def scheduler_has_stopped(connection: sa.Connection, max_wait: float) -> bool:
    absence = absence_from(connection, SCHEDULER)
    if absence.seconds == math.inf or not absence.is_too_long(max_wait):
        return False
    return _seconds_since_cron(connection) > min(max_wait, absence.seconds)


def statuses(runtime: Runtime) -> list[TaskStatus]:
    """Failures first."""
    known = tasks_of(runtime)
    with runtime.database.read() as connection:
        moment = read_clock(connection)
        rows = {row.name: row for row in connection.execute(sa.select(tasks))}
        first_seen = switches.times_of(connection, switches.TASK_SEEN)
        has_stopped = scheduler_has_stopped(connection, _LATE_AFTER)
    allowed = RESTART_WITHIN if has_stopped else _LATE_AFTER
    found = [
        _status(task, rows.get(name), moment, first_seen.get(name, moment), allowed)
        for name, task in known.items()
    ]
    return sorted(found, key=lambda status: status.reason is None)


def _status(
    task: Task, row: sa.Row[Any] | None, moment: float, first_seen: float, allowed: float
) -> TaskStatus:
    enrolled = row is not None and row.schedule == signature_of(task)
    next_at = None
    if task.trigger:
        next_at = row.next_run_at if row and enrolled else task.next_after(moment)
    differs = None if row is None or enrolled else row.schedule or "off"
    if row is None or row.last_run_at is None:
        # With no row, no scheduler has ever started with this task.
        due_at = next_time_of(task, first_seen) if row is None else next_at
        late = moment - (due_at or moment)
        return TaskStatus(
            task.name,
            task.schedule,
            None,
            None,
            None,
            _date(next_at),
            late > allowed,
            None,
            differs,
            task.zone,
        )
    running = row.token is not None and row.lease_until > moment
    is_recent = row.failed_at and moment - row.failed_at < _FAILURE_KEPT
    reason = with_wording(row.reason, row.wordings) if is_recent else None
    if row.token is not None and not running:
        reason = INTERRUPTED
    return TaskStatus(
        task.name,
        task.schedule,
        _date(row.last_run_at),
        "running" if running else "failed" if reason else "done" if not row.failed_at else None,
        reason,
        _date(next_at),
        moment - (next_at or moment) > allowed,
        row.exception if reason else None,
        differs,
        task.zone,
    )


def _date(moment: float | None) -> datetime | None:
    return None if moment is None else datetime.fromtimestamp(moment, UTC)


def forget_old_failures(connection: sa.Connection) -> None:
    old = _c.failed_at < now() - _FAILURE_KEPT
    connection.execute(
        sa.update(tasks).where(old).values(reason=None, wordings=None, exception=None)
    )
