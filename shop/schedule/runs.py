"""Running a task under its row's lease, so that each occurrence runs once on any number of servers.

An occurrence is used up when it starts. One whose scheduler is killed is recorded
as failed, and is not run again.
"""

import enum
import logging
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from shop.db.dialects import insert_missing, now, read_clock
from shop.db.leases import RowLease, heartbeat
from shop.db.tables import tasks
from shop.errors import Unavailable, WrongName, summary_of, unknown_name
from shop.host.runtime import Runtime
from shop.host.scope import in_job_context
from shop.host.time_limits import TimeLimitReached
from shop.host.transactions import transaction
from shop.jobs.reasons import full_exception, shown_reason
from shop.jobs.runner import run_task_function
from shop.schedule.tasks import Task, tasks_of
from shop.sending.actors import Actor
from shop.texts import reason_columns

log = logging.getLogger("shop.schedule")

INTERRUPTED = "The task was interrupted: the process that ran it died."
OUT_OF_TIME = (
    "The task ran past its time limit, and was stopped. That is 30 minutes, unless "
    "it is given a time_limit."
)
_NEVER = 1e12
_no_failure = dict.fromkeys(("failed_at", "reason", "wordings", "exception"))
_c = tasks.c


class Result(enum.Enum):
    DONE = "done"
    FAILED = "failed"
    # Running elsewhere, or no longer due.
    SKIPPED = "skipped"


def signature_of(task: Task) -> str:
    return task.schedule and f"{task.schedule} {task.zone}"


def enrol(runtime: Runtime, known: Iterable[Task]) -> None:
    """Give each new or rescheduled task its next time, so that none fires for the past."""
    with runtime.database.read() as connection:
        stored = {row.name: row.schedule for row in connection.execute(sa.select(tasks))}
    changed = [task for task in known if stored.get(task.name) != signature_of(task)]

    def write(connection: sa.Connection) -> None:
        moment = read_clock(connection)
        for task in changed:
            signature = signature_of(task)
            row = {"schedule": signature, "next_run_at": next_time_of(task, moment)}
            connection.execute(insert_missing(connection, tasks).values(name=task.name, **row))
            outdated = (_c.name == task.name) & (_c.schedule != signature)
            connection.execute(sa.update(tasks).where(outdated).values(row))

    if changed:
        runtime.database.atomically(write)
    for task in changed:
        if task.name in stored:
            schedules = (stored[task.name] or "off", signature_of(task) or "off")
            log.warning(
                'The task %s had the schedule "%s", and now has "%s".', task.name, *schedules
            )


def next_time_of(task: Task, moment: float) -> float:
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
        if row.schedule != (signature := signature_of(task)):
            # A process with other settings has the row. It may add runs, and must not take ours.
            ours = next_time_of(task, max(looked_at or moment, row.last_run_at or 0))
            if ours < due_at:
                unchanged = sa.update(tasks).filter_by(name=row.name, last_run_at=row.last_run_at)
                with runtime.database.write() as connection:
                    connection.execute(unchanged.values(schedule=signature, next_run_at=ours))
            due_at = ours
        waits[row.name] = due_at - moment if row.token is None else 0
    return waits, moment


def run_task(runtime: Runtime, task: Task, *, only_if_due: bool, reset: bool = True) -> Result:
    if isinstance(actor := task.function, Actor):
        if runtime.is_queued(actor.queue_name):
            try:
                return in_job_context(runtime, partial(_send_once, task, actor, only_if_due))
            except (Unavailable, DBAPIError):
                raise
            except Exception as error:
                log.warning("The task %s could not send its job: %s", task.name, summary_of(error))
        # With no queue that runs the job. With one, it records why the job cannot be sent.
        task = replace(task, function=actor.send)
    terms = runtime.lease_terms
    lease = RowLease(runtime.database, tasks, _c.name == task.name, terms)
    starting = False

    def plan(row: sa.Row[Any]) -> dict[str, Any] | None:
        nonlocal starting
        changes: dict[str, Any] = {}
        if row.token is not None:
            log.error("The task %s was interrupted: the process that ran it died.", task.name)
            changes = {"failed_at": row.moment, "reason": INTERRUPTED, "exception": None}
        start = _start_of(task, row, only_if_due)
        starting, changes = bool(start), changes | start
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


def _start_of(task: Task, row: sa.Row[Any], only_if_due: bool) -> dict[str, Any]:
    """The changes to its row, which use the occurrence up. Empty if it is not to start."""
    if task.trigger is None or row.next_run_at > row.moment:
        return {} if only_if_due else {"last_run_at": row.moment}
    # From now, so that of all the missed occurrences only this one is caught up.
    following = {"next_run_at": task.next_after(row.moment), "schedule": signature_of(task)}
    return following | {"last_run_at": row.moment}


def _send_once(task: Task, actor: Actor[Any, Any], only_if_due: bool) -> Result:
    """One transaction uses the occurrence up and sends its job, so no crash can part the two."""
    ours = _c.name == task.name
    with transaction() as session:
        query = sa.select(tasks, now().label("moment")).where(ours).with_for_update()
        if not (start := _start_of(task, session.execute(query).one(), only_if_due)):
            return Result.SKIPPED
        unheld = {"token": None, "lease_until": None}
        session.execute(sa.update(tasks).where(ours).values(start | unheld | _no_failure))
        actor.send()
    return Result.DONE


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
        run_task_function(runtime, task.function, task.seconds_allowed, reset)
    except BaseException as error:
        log.error("The task %s failed: %s", task.name, summary_of(error))
        reason = OUT_OF_TIME if isinstance(error, TimeLimitReached) else shown_reason(error)
        failure = {**reason_columns(reason), "exception": full_exception(error)}
        return Result.FAILED, {"failed_at": now(), **failure}
    log.debug("The task %s is done.", task.name)
    return Result.DONE, dict(_no_failure)


def run_by_name(runtime: Runtime, name: str) -> Result:
    known = tasks_of(runtime)
    if name not in known:
        raise WrongName(unknown_name("task", name, known))
    enrol(runtime, [known[name]])
    return run_task(runtime, known[name], only_if_due=False)
