"""The first page: what is wrong, the queues, the failed jobs and the recurring tasks."""

from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any

from flask import request

from shop.admin.advice import advice_on
from shop.admin.failed_views import failed_section
from shop.admin.guard import audit, back_to, the_admin
from shop.admin.language import _
from shop.admin.pages import render, tell
from shop.admin.routes import may_use
from shop.admin.transfers import recent
from shop.brokers.sql.counting import count_up_to
from shop.errors import Unavailable
from shop.failed.listing import COUNT_CAP
from shop.health.doctor import examine
from shop.health.statistics import recent_activity
from shop.health.stats import gather_stats
from shop.host.controls import pause_queue
from shop.host.runtime import current_runtime
from shop.jobs.outcomes import DONE, FAILED
from shop.records.filters import JobFilter
from shop.records.listing import count_jobs_in
from shop.schedule.runs import Result, run_by_name
from shop.schedule.status import statuses
from shop.schedule.tasks import tasks_of

_TASK_TIMEOUT = 10
_FIRST_PAGES = (
    "background_jobs",
    "import_form",
    "export_form",
    "mailings",
    "compose_mailing",
    "people",
    "mail_settings",
)


def home() -> Any:
    allowed = [page for page in _FIRST_PAGES if may_use(the_admin(), page)]
    return back_to(allowed[0]) if allowed else render("no_page.html")


def background_jobs() -> str:
    runtime = current_runtime()
    stats = gather_stats(
        runtime, failed_cap=COUNT_CAP, counting=partial(count_up_to, cap=COUNT_CAP)
    )
    names = [each.queue.name for each in stats.queues]
    with runtime.database.read() as connection:
        activity = recent_activity(connection, 24)

    def count(state: str) -> dict[str, int]:
        return {
            name: count_jobs_in(runtime, JobFilter(state, queue=name), COUNT_CAP) for name in names
        }

    try:
        failed, section = count(FAILED), failed_section(runtime, size=10)
    except Unavailable:
        # A finding says that their own database is down.
        failed, section = {}, None
    return render(
        "jobs.html",
        stats=stats,
        kept=count(DONE),
        failed_in=failed,
        failed=section,
        findings=list(map(advice_on, examine(runtime, stats=stats, most_jobs=50))),
        activity=activity,
        tasks=statuses(runtime),
        declared_tasks=tasks_of(runtime),
        imports=recent("import", 6),
        exports=recent("export", 6),
    )


def pause() -> Any:
    queue, paused = request.form["queue"], request.form.get("paused") == "1"
    pause_queue(current_runtime(), queue, paused)
    audit("%s the queue %s", "paused" if paused else "resumed", queue)
    if paused:
        tell(_("You paused the queue %(queue)s.", queue=queue))
    else:
        tell(_("You resumed the queue %(queue)s.", queue=queue))
    return back_to("background_jobs")


def run_task() -> Any:
    name = request.form["task"]
    # In a thread, so that a long task outlives the request instead of timing it out.
    pool = ThreadPoolExecutor(1)
    run = pool.submit(run_by_name, current_runtime(), name)
    pool.shutdown(wait=False)
    result = run.result() if wait([run], _TASK_TIMEOUT).done else None
    audit("ran the task %s", name)
    if result is Result.DONE:
        tell(_("You ran the task %(task)s, and it succeeded.", task=name), at="tasks")
    elif result is Result.FAILED:
        tell(_("You ran the task %(task)s, and it failed.", task=name), "critical", "tasks")
    elif result is Result.SKIPPED:
        tell(
            _("The task %(task)s was running already, and was not started again.", task=name),
            "warning",
            "tasks",
        )
    else:
        tell(
            _("You started the task %(task)s. Its row shows how it goes.", task=name),
            "busy",
            "tasks",
        )
    return back_to("background_jobs", _anchor="tasks")
