"""Every job, not only the failed: lists, one job's page, batches, actors and workers."""

from contextlib import suppress
from functools import partial
from typing import Any

from flask import request

from shop.admin.failed_views import replay_and_tell
from shop.admin.guard import JOBS_PATH, JOBS_RESOURCE, audit, back_to, route
from shop.admin.language import _
from shop.admin.pages import Page, render, tell
from shop.batches import block
from shop.batches.listing import recent_batches
from shop.errors import Unavailable
from shop.failed.listing import COUNT_CAP, Selection, list_failed, numbers_of
from shop.health.statistics import Measures, read_measures
from shop.host import registry, switches
from shop.host.presence import live_workers
from shop.host.runtime import current_runtime
from shop.jobs import outcomes
from shop.limits.waits import waits_for
from shop.records.cancelling import cancel_by_ids, make_due
from shop.records.finding import find_job, history_of, plain_id
from shop.records.listing import JobFilter, count_in_brokers, list_jobs

_SPANS = (60, 24 * 60)


def _actor_names() -> list[str]:
    return sorted(current_runtime().modules.active(registry.actors))


@route("GET", f"{JOBS_PATH}/jobs", JOBS_RESOURCE, "view")
def job_list() -> str:
    runtime, page = current_runtime(), Page.asked_for()
    given = {
        name: request.args.get(name, "").strip() or None for name in ("actor", "queue", "search")
    }
    state = request.args.get("state", "")
    wanted = JobFilter(state if state in outcomes.STATES else outcomes.WAITING, **given)
    in_brokers = None
    with suppress(Unavailable):
        in_brokers = sum(count_in_brokers(runtime, wanted).values())
    return render(
        "job_list.html",
        wanted=wanted,
        states=outcomes.STATES,
        page=page,
        jobs=list_jobs(runtime, wanted, page.most, page.skip),
        in_brokers=in_brokers,
        queues=list(runtime.all_queues()),
        actors=_actor_names(),
    )


@route("GET", f"{JOBS_PATH}/job/<job_id>", JOBS_RESOURCE, "view")
def job(job_id: str) -> Any:
    runtime = current_runtime()
    if (found := find_job(job_id)) is None:
        return render("job.html", job=None), 404
    failures = (
        list_failed(runtime, _failures_of(found.id), 1) if found.state == outcomes.FAILED else []
    )
    return render(
        "job.html",
        job=found,
        waits_for=waits_for(runtime, found.id),
        attempts=history_of(runtime, found.id),
        is_replayable=any(each.replayable for each in failures),
        is_handled=any(each.handled for each in failures),
    )


def _failures_of(job_id: str) -> Selection:
    return Selection(numbers_of(current_runtime(), job_id))


@route("POST", f"{JOBS_PATH}/job/<job_id>/replay", JOBS_RESOURCE, "update")
def replay_job(job_id: str) -> Any:
    replay_and_tell(_failures_of(plain_id(job_id) or ""), include_handled=True)
    return back_to("job", job_id=job_id)


@route("POST", f"{JOBS_PATH}/job/<job_id>/cancel", JOBS_RESOURCE, "update", "delete")
def cancel_job(job_id: str) -> Any:
    runtime, found = current_runtime(), find_job(job_id)
    result = runtime.database.atomically(
        partial(cancel_by_ids, runtime, [found.id] if found else [])
    )
    audit("cancelled the job %s", found and found.id)
    if result.cancelled:
        tell(_("The job is cancelled, and will not run."))
    elif result.asked_to_stop:
        tell(_("The job is running. It is asked to stop, and may finish first."), "warning")
    else:
        tell(_("The job had ended already."), "warning")
    if found and not find_job(job_id):
        return back_to("job_list", state=found.state)
    return back_to("job", job_id=job_id)


@route("POST", f"{JOBS_PATH}/job/<job_id>/run-now", JOBS_RESOURCE, "update")
def run_job_now(job_id: str) -> Any:
    if current_runtime().database.atomically(partial(make_due, [plain_id(job_id) or ""])):
        audit("made the job %s due", plain_id(job_id))
        tell(_("The job is due now. The next free worker runs it."), "busy")
    else:
        tell(_("The job was no longer delayed."), "warning")
    return back_to("job", job_id=job_id)


@route("GET", f"{JOBS_PATH}/batches", JOBS_RESOURCE, "view")
def batch_list() -> str:
    page, only = Page.asked_for(), plain_id(request.args.get("id"))
    found = recent_batches(current_runtime(), page.most, page.skip, COUNT_CAP, only)
    return render("batches.html", page=page, batches=found)


@route("POST", f"{JOBS_PATH}/batches/<batch_id>/cancel", JOBS_RESOURCE, "update", "delete")
def cancel_batch(batch_id: str) -> Any:
    if block.cancel_batch(batch_id):
        audit("cancelled the batch %s", plain_id(batch_id))
        tell(_("The batch is cancelled, with its waiting jobs."))
    else:
        tell(_("The batch had ended already."), "warning")
    return back_to("batch_list", id=batch_id)


@route("GET", f"{JOBS_PATH}/actors", JOBS_RESOURCE, "view")
def actors() -> str:
    asked = request.args.get("minutes", type=int)
    minutes, names = asked if asked in _SPANS else _SPANS[0], _actor_names()
    with current_runtime().database.read() as connection:
        measures = dict.fromkeys(names, Measures()) | read_measures(connection, minutes)
        held = switches.times_of(connection, switches.HOLD)
    declared = current_runtime().modules.active(registry.actors)
    holds = {name: held[actor.lane] for name, actor in declared.items() if actor.lane in held}
    busiest = sorted(
        measures.items(), key=lambda each: (each[0] not in holds, -sum(each[1].run.counts))
    )
    return render("actors.html", actors=busiest, holds=holds, minutes=minutes)


@route("GET", f"{JOBS_PATH}/workers", JOBS_RESOURCE, "view")
def workers() -> str:
    with current_runtime().database.read() as connection:
        return render("workers.html", workers=live_workers(connection))
