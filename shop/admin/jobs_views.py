"""The background jobs page: queues, failed jobs, tasks and transfers."""

from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any

from flask import abort, request

from shop.actors.transfers.records import EXPORT, IMPORT, recent_transfers
from shop.admin.guard import audit, back_to, route, the_admin
from shop.admin.language import _
from shop.admin.pages import render, tell
from shop.db.presence import recent_activity
from shop.failed import listing, removal
from shop.failed.listing import COUNT_CAP, Selection
from shop.failed.replay import Replay, replay_jobs
from shop.health.doctor import examine
from shop.health.findings import WORDINGS
from shop.health.stats import gather_stats
from shop.jobs.controls import pause_queue
from shop.jobs.runtime import current_runtime
from shop.schedule.runs import Result, run_by_name, statuses

RESOURCE = "background-jobs"
_PATH = "/configuration/background-jobs"
_PAGE = 25
_FILTERS = ("search", "queue", "actor", "cause")
_TASK_PATIENCE = 10
_FIRST_PAGES = {
    "background_jobs": (RESOURCE, "view"),
    "import_form": ("import", "view", "update"),
    "export_form": ("export", "view"),
    "mailings": ("mailing", "view"),
    "mail_settings": ("settings", "view"),
}


@route("GET", "/", None)
def home() -> Any:
    allowed = [page for page, needs in _FIRST_PAGES.items() if the_admin().may(*needs)]
    return back_to(allowed[0]) if allowed else abort(403)


def _filters() -> dict[str, str]:
    return {name: text for name in _FILTERS if (text := request.values.get(name, "").strip())}


@route("GET", _PATH, RESOURCE, "view")
def background_jobs() -> str:
    runtime, admin, filters = current_runtime(), the_admin(), _filters()
    with runtime.database.read() as connection:
        activity = recent_activity(connection, 24)
    stats = gather_stats(runtime, failed_cap=COUNT_CAP)
    # A click acts on what the page showed, and not on what has failed since.
    newest = listing.newest_failure(runtime)[0]
    selection = Selection(**filters)  # type: ignore[arg-type]
    grouped = bool(request.args.get("group"))
    page = replace(selection, up_to=request.args.get("before", type=int))
    jobs = [] if grouped else listing.list_failed(runtime, page, _PAGE + 1)
    owner = None if admin.is_super else str(admin.id)
    return render(
        "jobs.html",
        stats=stats,
        findings=examine(runtime, stats=stats, most_jobs=50),
        wordings=WORDINGS,
        activity=activity,
        filters=filters,
        grouped=grouped,
        groups=listing.group_by_cause(runtime, selection) if grouped else [],
        jobs=jobs[:_PAGE],
        older=jobs[_PAGE].id if len(jobs) > _PAGE else None,
        newest=newest,
        actors=listing.failed_actors(runtime),
        count_cap=COUNT_CAP,
        tasks=statuses(runtime),
        exports=recent_transfers(EXPORT, owner),
        imports=recent_transfers(IMPORT, owner),
    )


def _selection() -> Selection | None:
    """One job's button, a group's button, or the ticked jobs."""
    form = request.form
    if group := form.get("group"):
        filters: dict[str, Any] = _filters() | {"cause": group}
        return Selection(**filters, up_to=form.get("up_to", type=int))
    if ids := form.getlist("one", type=int) or form.getlist("ids", type=int):
        return Selection(ids[:1000])
    tell(_("No job was selected."), "warning")
    return None


def _back_to_failed() -> Any:
    return back_to("background_jobs", **_filters(), group=1 if request.form.get("group") else None)


def _tell_gone() -> None:
    tell(_("This was already replayed or deleted, by you or by someone else."), "warning")


@route("POST", f"{_PATH}/failed/replay", RESOURCE, "update")
def replay_failed() -> Any:
    if selection := _selection():
        outcomes = replay_jobs(current_runtime(), selection)
        acted = outcomes[Replay.QUEUED] + outcomes[Replay.DONE]
        audit("replayed %d failed job(s): %s", acted, selection.ids or "a group")
        if acted:
            tell(_("Jobs replayed: %(count)s.", count=acted))
        if count := outcomes[Replay.FAILED_AGAIN]:
            tell(_("Jobs that failed again: %(count)s.", count=count), "critical")
        if count := outcomes[Replay.UNREADABLE]:
            tell(_("Unreadable jobs, which cannot be replayed: %(count)s.", count=count), "warning")
        if outcomes[Replay.GONE] or not outcomes:
            _tell_gone()
    return _back_to_failed()


@route("POST", f"{_PATH}/failed/delete", RESOURCE, "delete")
def delete_failed() -> Any:
    if selection := _selection():
        count = removal.remove(current_runtime(), selection)
        audit("deleted %d failed job(s): %s", count, selection.ids or "a group")
        if count:
            tell(_("Jobs deleted: %(count)s.", count=count))
        if count < len(set(selection.ids or [0])):
            _tell_gone()
    return _back_to_failed()


@route("POST", f"{_PATH}/pause", RESOURCE, "update")
def pause() -> Any:
    queue, paused = request.form["queue"], request.form.get("paused") == "1"
    pause_queue(current_runtime(), queue, paused)
    audit("%s the queue %s", "paused" if paused else "resumed", queue)
    if paused:
        tell(_("The queue %(queue)s is paused.", queue=queue))
    else:
        tell(_("The queue %(queue)s is resumed.", queue=queue))
    return back_to("background_jobs")


@route("POST", f"{_PATH}/run-task", RESOURCE, "update")
def run_task() -> Any:
    name = request.form["task"]
    # In a thread, so that a long task outlives the request instead of timing it out.
    pool = ThreadPoolExecutor(1)
    run = pool.submit(run_by_name, current_runtime(), name)
    pool.shutdown(wait=False)
    result = run.result() if wait([run], _TASK_PATIENCE).done else None
    audit("ran the task %s", name)
    if result is Result.DONE:
        tell(_("The task %(task)s is done.", task=name))
    elif result is Result.FAILED:
        tell(_("The recurring task %(task)s failed.", task=name), "critical")
    else:
        tell(_("The task %(task)s is still running.", task=name), "warning")
    return back_to("background_jobs")
