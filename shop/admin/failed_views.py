"""The failed jobs on the first page: listing, replaying and deleting them."""

from dataclasses import replace
from typing import Any

from flask import request

from shop.admin.guard import JOBS_PATH, JOBS_RESOURCE, audit, back_to, route
from shop.admin.language import _
from shop.admin.pages import Page, tell
from shop.brokers.claims import WATCHED
from shop.failed import listing, removal
from shop.failed.listing import Selection
from shop.failed.replay import Replay, replay_jobs
from shop.host.runtime import Runtime, current_runtime
from shop.records.finding import find_job

_FILTERS = ("search", "queue", "actor", "cause")
_MOST_WATCHED = 10
_AT = "failed"


def _filters() -> dict[str, Any]:
    return {name: text for name in _FILTERS if (text := request.values.get(name, "").strip())}


def place() -> dict[str, Any]:
    """The filter and the page that a form was sent from."""
    form = request.form
    grouped = form.get("group") or form.get("grouped")
    kept = {name: form.get(name, type=int) for name in ("before", "page")}
    return {**_filters(), **kept, "group": 1 if grouped else None}


def failed_section(runtime: Runtime) -> dict[str, Any]:
    page, filters, grouped = Page.asked_for(), _filters(), bool(request.args.get("group"))
    # A click acts on what the page showed, and not on what has failed since.
    newest = listing.newest_failure(runtime)[0]
    selection = Selection(**filters)
    older = replace(selection, up_to=request.args.get("before", type=int))
    watched = request.args.get("replayed", "").split()[:_MOST_WATCHED]
    groups = listing.group_by_cause(runtime, selection, page.most, page.skip) if grouped else []
    jobs = [] if grouped else listing.list_failed(runtime, older, page.most)
    return {
        "filters": filters,
        "grouped": grouped,
        "page": page,
        "newest": newest,
        "groups": groups,
        "jobs": jobs,
        "may_be_handled": any(job.handled for job in [*jobs, *(job for job, _count in groups)]),
        "actors": listing.failed_actors(runtime),
        "replayed": list(filter(None, map(find_job, watched))),
    }


def _selection() -> Selection | None:
    """One job's button, a group's button, or the ticked jobs."""
    form = request.form
    if group := form.get("group"):
        return replace(Selection(**_filters()), cause=group, up_to=form.get("up_to", type=int))
    if ids := form.getlist("one", type=int) or form.getlist("ids", type=int):
        return Selection(ids[:1000])
    tell(_("No job was selected."), "warning", _AT)
    return None


def _tell_gone(at: str) -> None:
    tell(_("This was already replayed or deleted, by you or by someone else."), "warning", at)


def replay_and_tell(selection: Selection, include_handled: bool, at: str = "") -> None:
    outcomes = replay_jobs(current_runtime(), selection, WATCHED, include_handled)
    acted = outcomes[Replay.QUEUED] + outcomes[Replay.DONE]
    audit("replayed %d failed job(s): %s", acted, selection.ids or "a group")
    if acted:
        tell(
            _("Jobs replayed: %(count)s.", count=acted),
            "busy" if outcomes[Replay.QUEUED] else "good",
            at,
        )
    if count := outcomes[Replay.FAILED_AGAIN]:
        tell(_("Jobs that failed again: %(count)s.", count=count), "critical", at)
    if count := outcomes[Replay.UNREADABLE]:
        tell(_("Unreadable jobs, which cannot be replayed: %(count)s.", count=count), "warning", at)
    if count := outcomes[Replay.HANDLED]:
        text = _("Jobs left out, as their failure was already handled: %(count)s.", count=count)
        tell(text, "warning", at)
    if outcomes[Replay.GONE] or not outcomes:
        _tell_gone(at)


@route("POST", f"{JOBS_PATH}/failed/replay", JOBS_RESOURCE, "update")
def replay_failed() -> Any:
    watched = None
    if selection := _selection():
        first = listing.list_failed(current_runtime(), selection, _MOST_WATCHED)
        # One job's own button has asked about that job.
        include_handled = bool(request.form.get("include_handled") or request.form.get("one"))
        taken = (job for job in first if job.replayable and (include_handled or not job.handled))
        watched = " ".join(job.job_id for job in taken) or None
        replay_and_tell(selection, include_handled, _AT)
    return back_to("background_jobs", **place(), replayed=watched, _anchor=_AT)


@route("POST", f"{JOBS_PATH}/failed/delete", JOBS_RESOURCE, "delete")
def delete_failed() -> Any:
    if selection := _selection():
        count = removal.remove(current_runtime(), selection)
        audit("deleted %d failed job(s): %s", count, selection.ids or "a group")
        if count:
            tell(_("Jobs deleted: %(count)s.", count=count), at=_AT)
        if count < len(set(selection.ids or [0])):
            _tell_gone(_AT)
    return back_to("background_jobs", **place(), _anchor=_AT)
