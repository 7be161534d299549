"""Every job, not only the failed: lists, one job's page, batches, actors and workers."""

from contextlib import suppress
from functools import partial
from typing import Any

from flask import request

from shop.admin.failed_views import failed_section, progress_of, replay_and_tell, title_of_cause
from shop.admin.filters import filters_given, job_filter
from shop.admin.guard import audit, back_to
from shop.admin.language import _
from shop.admin.pages import Page, render, tell
from shop.batches import block
from shop.batches.listing import recent_batches
from shop.db.dialects import read_clock
from shop.errors import Unavailable
from shop.failed.listing import (
    COUNT_CAP,
    Selection,
    count_failed,
    failed_actors,
    list_failed,
    newest_failure,
    numbers_of,
)
from shop.health.statistics import Measures, read_measures
from shop.host import registry, switches
from shop.host.presence import WorkerInfo, live_workers
from shop.host.runtime import current_runtime
from shop.jobs import outcomes
from shop.limits.waits import waits_for
from shop.records.cancelling import cancel_by_ids, end_delays_and_holds
from shop.records.finding import find_job, history_of, plain_id
from shop.records.listing import count_in_brokers, list_jobs

_SPANS = (60, 24 * 60)


def _actor_names() -> list[str]:
    return sorted(current_runtime().modules.active(registry.actors))


def job_list() -> Any:
    runtime, page, given = current_runtime(), Page.asked_for(), filters_given()
    if found := _page_of_the_id(given.get("search")):
        return found
    state = request.args.get("state")
    wanted = job_filter(
        outcomes.FAILED if "cause" in given else state if state in outcomes.STATES else None
    )
    # With no queue, a job that fails leaves only a record, which cannot be replayed.
    can_replay = wanted.state == outcomes.FAILED and (
        runtime.is_queued() or newest_failure(runtime)[0]
    )
    in_brokers = None
    with suppress(Unavailable):
        in_brokers = sum(count_in_brokers(runtime, wanted).values())
    names_a_batch = wanted.batch or (wanted.search and not wanted.state)
    return render(
        "job_list.html",
        wanted=wanted,
        page=page,
        failed=failed_section(runtime) if can_replay else None,
        listing=None if can_replay else list_jobs(runtime, wanted, page.most, page.skip),
        batches=recent_batches(
            runtime, 5, 0, COUNT_CAP, wanted.batch, None if wanted.batch else wanted.search
        )
        if names_a_batch
        else [],
        replay=progress_of(runtime, wanted.replay),
        cause=_title_of(given.get("cause")),
        in_brokers=in_brokers,
        queues=list(runtime.all_queues()),
        actors=sorted(
            {*_actor_names(), *(failed_actors(runtime) if can_replay else ()), wanted.actor or ""}
            - {""}
        ),
    )


def _page_of_the_id(search: str | None) -> Any:
    """An index finds a whole id, however old it is."""
    if (id := plain_id(search)) and find_job(id):
        return back_to("job", job_id=id)
    return id and block.find_batch(id) and back_to("job_list", batch=id)


def _title_of(cause: str | None) -> str | None:
    newest = list_failed(current_runtime(), Selection(cause=cause), 2) if cause else []
    return title_of_cause(newest[0], len(newest)) if newest else None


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
        wait=waits_for(runtime, found.id),
        worker=_worker_of(found.id),
        is_stopping=found.state == outcomes.RUNNING and _was_asked_to_stop(found.id),
        attempts=history_of(runtime, found.id),
        is_replayable=any(each.replayable for each in failures),
        is_handled=any(each.handled for each in failures),
    )


def _worker_of(job_id: str) -> str | None:
    with current_runtime().database.read() as connection:
        workers = [each for each, _seen_at in live_workers(connection)]
    return next(
        (e.name for e in workers if any(job.id == job_id for job in e.report.running)), None
    )


def _was_asked_to_stop(job_id: str) -> bool:
    with current_runtime().database.read() as connection:
        return switches.time_of(connection, switches.STOP, job_id) is not None


def _failures_of(job_id: str) -> Selection:
    return Selection(numbers_of(current_runtime(), job_id))


def replay_job(job_id: str) -> Any:
    replay_and_tell(_failures_of(plain_id(job_id) or ""), include_handled=True)
    return back_to("job", job_id=job_id)


def cancel_job(job_id: str) -> Any:
    runtime, found = current_runtime(), find_job(job_id)
    result = runtime.database.atomically(
        partial(cancel_by_ids, runtime, [found.id] if found else [])
    )
    audit("cancelled the job %s", found and found.id)
    if result.cancelled:
        tell(_("You cancelled the job."))
    elif result.asked_to_stop:
        tell(_("You asked the job to stop. A job that has begun may finish first."), "warning")
    else:
        tell(_("The job had ended already."), "warning")
    if found and not find_job(job_id):
        return back_to("job_list", state=found.state)
    return back_to("job", job_id=job_id)


def run_job_now(job_id: str) -> Any:
    if current_runtime().database.atomically(
        partial(end_delays_and_holds, [plain_id(job_id) or ""])
    ):
        audit("made the job %s due", plain_id(job_id))
        tell(_("You ended the job's delay."), "busy")
    else:
        tell(_("The job was no longer delayed."), "warning")
    return back_to("job", job_id=job_id)


def batch_list() -> str:
    page, only = Page.asked_for(), plain_id(request.args.get("id"))
    found = recent_batches(current_runtime(), page.most, page.skip, COUNT_CAP, only)
    return render("batches.html", page=page, batches=found)


def cancel_batch(batch_id: str) -> Any:
    if block.cancel_batch(batch_id):
        audit("cancelled the batch %s", plain_id(batch_id))
        tell(_("You cancelled the batch, with its waiting jobs."))
    else:
        tell(_("The batch had ended already."), "warning")
    return back_to("batch_list", id=batch_id)


def actors() -> str:
    asked = request.args.get("minutes", type=int)
    minutes, names = asked if asked in _SPANS else _SPANS[0], _actor_names()
    with current_runtime().database.read() as connection:
        measures = dict.fromkeys(names, Measures()) | read_measures(connection, minutes)
        since = (int(read_clock(connection) // 60) - minutes + 1) * 60
        held = switches.times_of(connection, switches.HOLD)
    declared = current_runtime().modules.active(registry.actors)
    holds = {name: held[actor.lane] for name, actor in declared.items() if actor.lane in held}
    failed = {
        name: count_failed(current_runtime(), Selection(actor=name), COUNT_CAP)
        for name in failed_actors(current_runtime())
    }
    busiest = sorted(
        (dict.fromkeys(failed, Measures()) | measures).items(),
        key=lambda each: (each[0] not in holds, each[0] not in failed, -sum(each[1].run.counts)),
    )
    return render(
        "actors.html", actors=busiest, holds=holds, failed_of=failed, minutes=minutes, since=since
    )


def workers() -> str:
    runtime, only = current_runtime(), request.args.get("queue")
    with runtime.database.read() as connection:
        found = [each for each in live_workers(connection) if not only or each[0].serves(only)]
    queues = runtime.all_queues()

    def jobs_at_once(worker: WorkerInfo) -> int:
        threads = worker.report.threads
        return min(
            threads, sum(e.per_worker or threads for e in queues.values() if worker.serves(e.name))
        )

    return render(
        "workers.html", only=only, workers=[(*each, jobs_at_once(each[0])) for each in found]
    )
