"""Running a task under its row's lease, so that each occurrence runs once on any number of servers.

An occurrence is used up when it starts. One whose scheduler is killed is recorded
as failed, and is not run again.
"""

import enum
import logging
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from shop.db import switches
from shop.db.dialects import insert_missing, now, read_clock
from shop.db.leases import RowLease, heartbeat
from shop.db.tables import tasks
from shop.errors import Unavailable, WrongName, summary_of, unknown_name
from shop.jobs.reasons import full_exception, shown_reason
from shop.jobs.runner import run_task_function
from shop.jobs.runtime import Runtime
from shop.schedule.tasks import Task, tasks_of

log = logging.getLogger("shop.schedule")

INTERRUPTED = "The task was interrupted: the process that ran it died."
_FAILURE_KEPT = 31 * 86400
_NEVER = 1e12
_no_failure = {"failed_at": None, "reason": None, "exception": None}
_c = tasks.c


class Result(enum.Enum):
    DONE = "done"
    FAILED = "failed"
    # Running elsewhere, or no longer due.
    SKIPPED = "skipped"


@dataclass(frozen=True)
class TaskStatus:
    name: str
    schedule: str
    last_run: datetime | None
    # "done", "failed" or "running". None before the first run.
    result: str | None
    reason: str | None
    next_run: datetime | None
    seconds_late: float
    exception: str | None
    # The schedule that a scheduler last gave it, if that is not this process's.
    other_schedule: str | None


def _signature(runtime: Runtime, task: Task) -> str:
    return task.schedule and f"{task.schedule} {runtime.config.timezone}"


def enrol(runtime: Runtime, known: Iterable[Task]) -> None:
    """Give each new or rescheduled task its next time, so that none fires for the past."""
    with runtime.database.read() as connection:
        stored = {row.name: row.schedule for row in connection.execute(sa.select(tasks))}
    changed = [task for task in known if stored.get(task.name) != _signature(runtime, task)]

    def write(connection: sa.Connection) -> None:
        moment = read_clock(connection)
        for task in changed:
            signature = _signature(runtime, task)
            row = {"schedule": signature, "next_run_at": _next_after(task, moment)}
            connection.execute(insert_missing(connection, tasks).values(name=task.name, **row))
            outdated = (_c.name == task.name) & (_c.schedule != signature)
            connection.execute(sa.update(tasks).where(outdated).values(row))

    if changed:
        runtime.database.atomically(write)
    for task in changed:
        if task.name in stored:
            schedules = (stored[task.name] or "off", _signature(runtime, task) or "off")
            log.warning(
                'The task %s had the schedule "%s", and now has "%s".', task.name, *schedules
            )


def _next_after(task: Task, moment: float) -> float:
    return task.next_after(moment) if task.trigger else _NEVER


def seconds_until_due(
    runtime: Runtime, known: Mapping[str, Task], looked_at: float
) -> tuple[dict[str, float], float]:
    """For each task that no live process holds, and the time of this look.

    One whose holder died needs attention now.
    """
    free = _c.token.is_(None) | (_c.lease_until <= now())
    columns = (_c.name, _c.schedule, _c.next_run_at, _c.last_run_at, _c.token)
    with runtime.database.read() as connection:
        moment = read_clock(connection)
        rows = connection.execute(sa.select(*columns).where(free, _c.name.in_(known))).all()
    waits = {}
    for row in rows:
        task, due_at = known[row.name], row.next_run_at
        if row.schedule != (signature := _signature(runtime, task)):
            # A process with other settings has the row. It may add runs, and must not take ours.
            ours = _next_after(task, max(looked_at or moment, row.last_run_at or 0))
            if ours < due_at:
                unchanged = sa.update(tasks).filter_by(name=row.name, last_run_at=row.last_run_at)
                with runtime.database.write() as connection:
                    connection.execute(unchanged.values(schedule=signature, next_run_at=ours))
            due_at = ours
        waits[row.name] = due_at - moment if row.token is None else 0
    return waits, moment


def run_task(runtime: Runtime, task: Task, *, only_if_due: bool, reset: bool = True) -> Result:
    terms = runtime.queues.named("async").terms
    lease = RowLease(runtime.database, tasks, _c.name == task.name, terms)
    starting = False

    def plan(row: sa.Row[Any]) -> dict[str, Any] | None:
        nonlocal starting
        changes: dict[str, Any] = {}
        if row.token is not None:
            log.error("The task %s was interrupted: the process that ran it died.", task.name)
            changes = {"failed_at": row.moment, "reason": INTERRUPTED, "exception": None}
        is_due = task.trigger is not None and row.next_run_at <= row.moment
        if is_due:
            # From now, so that of all the missed occurrences only this one is caught up.
            changes["next_run_at"] = task.next_after(row.moment)
            changes["schedule"] = _signature(runtime, task)
        if starting := is_due or not only_if_due:
            changes["last_run_at"] = row.moment
        return changes or None

    if not lease.acquire(plan):
        return Result.SKIPPED
    result = Result.SKIPPED
    ending: dict[str, Any] = {}
    with heartbeat(lease.renew, terms.renew_every):
        if starting:
            result, ending = _call(runtime, task, reset)
        _record(runtime, lease, ending)
    return result


def _record(runtime: Runtime, lease: RowLease, ending: dict[str, Any]) -> None:
    """Outlast a short outage, after which the task would be taken for interrupted."""
    give_up_at = time.monotonic() + lease.terms.timeout
    while True:
        try:
            runtime.database.atomically(lambda connection: lease.release(connection, **ending))
            return
        except Unavailable:
            if time.monotonic() > give_up_at:
                raise
            time.sleep(0.25)


def _call(runtime: Runtime, task: Task, reset: bool) -> tuple[Result, dict[str, Any]]:
    try:
        run_task_function(runtime, task.function, reset)
    except BaseException as error:
        log.error("The task %s failed: %s", task.name, summary_of(error))
        failure = {"reason": shown_reason(error), "exception": full_exception(error)}
        return Result.FAILED, {"failed_at": now(), **failure}
    log.debug("The task %s is done.", task.name)
    return Result.DONE, dict(_no_failure)


def run_by_name(runtime: Runtime, name: str) -> Result:
    known = tasks_of(runtime)
    if name not in known:
        raise WrongName(unknown_name("task", name, known))
    enrol(runtime, [known[name]])
    return run_task(runtime, known[name], only_if_due=False)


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


def statuses(runtime: Runtime) -> list[TaskStatus]:
    """Failures first."""
    known = tasks_of(runtime)
    with runtime.database.read() as connection:
        moment = read_clock(connection)
        rows = {row.name: row for row in connection.execute(sa.select(tasks))}
        first_seen = switches.times_of(connection, switches.TASK_SEEN)
    found = [
        _status(runtime, task, rows.get(name), moment, first_seen.get(name, moment))
        for name, task in known.items()
    ]
    return sorted(found, key=lambda status: status.reason is None)


def _status(
    runtime: Runtime, task: Task, row: sa.Row[Any] | None, moment: float, first_seen: float
) -> TaskStatus:
    enrolled = row is not None and row.schedule == _signature(runtime, task)
    next_at = None
    if task.trigger:
        next_at = row.next_run_at if row and enrolled else task.next_after(moment)
    differs = None if row is None or enrolled else row.schedule or "off"
    if row is None or row.last_run_at is None:
        # With no row, no scheduler has ever started with this task.
        due_at = _next_after(task, first_seen) if row is None else next_at
        late = moment - (due_at or moment)
        return TaskStatus(
            task.name, task.schedule, None, None, None, _date(next_at), late, None, differs
        )
    running = row.token is not None and row.lease_until > moment
    reason = row.reason if row.failed_at and moment - row.failed_at < _FAILURE_KEPT else None
    if row.token is not None and not running:
        reason = INTERRUPTED
    return TaskStatus(
        task.name,
        task.schedule,
        _date(row.last_run_at),
        "running" if running else "failed" if reason else "done" if not row.failed_at else None,
        reason,
        _date(next_at),
        moment - (next_at or moment),
        row.exception if reason else None,
        differs,
    )


def _date(moment: float | None) -> datetime | None:
    return None if moment is None else datetime.fromtimestamp(moment, UTC)


def forget_old_failures(connection: sa.Connection) -> None:
    old = _c.failed_at < now() - _FAILURE_KEPT
    connection.execute(sa.update(tasks).where(old).values(reason=None, exception=None))
