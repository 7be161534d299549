"""The failed jobs, on the first page and in the list of jobs: listing, replaying, deleting."""

from dataclasses import replace
from typing import Any

from flask import request

from shop.admin.filters import failed_selection, filters_given
from shop.admin.guard import audit, back_to
from shop.admin.language import _, in_page_words
from shop.admin.pages import Page, tell
from shop.brokers.codec import new_id
from shop.failed import listing, removal
from shop.failed.listing import FailedRow, Selection
from shop.failed.replay import Replay, replay_jobs
from shop.failed.store import common_part_of
from shop.host.runtime import Runtime, current_runtime
from shop.jobs.outcomes import FAILED, STATES
from shop.records.filters import JobFilter
from shop.records.listing import count_jobs_in

_AT = "failed"
# A replay is followed by exact counts, which its own index makes quick.
_MOST_FOLLOWED = 1_000_000


def failed_section(runtime: Runtime, size: int = 25) -> dict[str, Any]:
    page, grouped = Page.asked_for(size), bool(request.args.get("group"))
    # A click acts on what the page showed, and not on what has failed since.
    newest = listing.newest_failure(runtime)[0]
    selection = listing.within_reach(runtime, replace(failed_selection(), up_to=newest))
    older = replace(selection, up_to=request.args.get("before", newest, type=int))
    groups = listing.group_by_cause(runtime, selection, page.most, page.skip) if grouped else []
    jobs = [] if grouped else listing.list_failed(runtime, older, page.most)
    return {
        "grouped": grouped,
        "page": page,
        "selection": selection,
        "count": listing.count_failed(runtime, selection, listing.COUNT_CAP),
        "groups": [(job, count, title_of_cause(job, count)) for job, count in groups],
        "jobs": jobs,
        "may_be_handled": any(job.handled for job in [*jobs, *(job for job, _count in groups)]),
        "replayed": progress_of(runtime, request.args.get("replayed")),
    }


def title_of_cause(newest: FailedRow, count: int) -> str:
    reason = in_page_words(newest.reason)
    return reason if count == 1 else common_part_of(reason)


def progress_of(runtime: Runtime, replay_id: str | None) -> dict[str, int] | None:
    """How many of the jobs that were replayed together are in each state."""
    if not replay_id:
        return None
    return {
        state: count_jobs_in(runtime, JobFilter(state, replay=replay_id), _MOST_FOLLOWED)
        for state in STATES
    }


def _back_to_the_list(**more: Any) -> Any:
    """With the filter and the page that the form was sent from."""
    form = request.form
    place = {name: form.get(name, type=int) for name in ("before", "page")}
    more |= {**filters_given(), **place, "group": 1 if form.get("grouped") else None}
    if form.get("state") == FAILED:
        return back_to("job_list", state=FAILED, **more)
    return back_to("background_jobs", **more, _anchor=_AT)


def _selection() -> Selection | None:
    """One job's button, a cause's button, all that the filter shows, or the ticked jobs."""
    form = request.form
    if form.get("group") or form.get("all"):
        bounds: dict[str, Any] = {name: form.get(name, type=int) for name in ("up_to", "after")}
        shown = replace(failed_selection(), **bounds)
        return replace(shown, cause=form.get("group") or shown.cause)
    if ids := form.getlist("one", type=int) or form.getlist("ids", type=int):
        return Selection(ids[:1000])
    tell(_("No job was selected."), "warning", _AT)
    return None


def _tell_gone(at: str) -> None:
    tell(_("This was already replayed or deleted, by you or by someone else."), "warning", at)


def replay_and_tell(selection: Selection, include_handled: bool, at: str = "") -> str | None:
    """Gives the replay's id, if it has run or queued any job."""
    replay_id = new_id()
    outcomes = replay_jobs(current_runtime(), selection, "", include_handled, replay_id)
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
    if count := outcomes[Replay.EXPIRED]:
        tell(_("Jobs left out, as they have expired: %(count)s.", count=count), "warning", at)
    if outcomes[Replay.GONE] or not outcomes:
        _tell_gone(at)
    return replay_id if acted or outcomes[Replay.FAILED_AGAIN] else None


def replay_failed() -> Any:
    selection = _selection()
    # One job's own button has asked about that job.
    include_handled = bool(request.form.get("include_handled") or request.form.get("one"))
    return _back_to_the_list(
        replayed=selection and replay_and_tell(selection, include_handled, _AT)
    )


def delete_failed() -> Any:
    if selection := _selection():
        count = removal.remove(current_runtime(), selection)
        audit("deleted %d failed job(s): %s", count, selection.ids or "a group")
        if count:
            tell(_("Jobs deleted: %(count)s.", count=count), at=_AT)
        if count < len(set(selection.ids or [0])):
            _tell_gone(_AT)
    return _back_to_the_list()
