"""`shop jobs`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

import click

from shop.cli import options, output
from shop.cli.root import cli, the_shop
from shop.errors import Unavailable
from shop.failed.listing import Selection, list_failed, numbers_of
from shop.jobs.outcomes import DELAYED, FAILED, STATES, Attempt
from shop.jobs.values import as_json
from shop.limits.waits import waits_for
from shop.records import finding
from shop.records.cancelling import cancel_by_ids, end_delays_and_holds
from shop.records.filters import JobFilter
from shop.records.finding import JobRecord, find_job, plain_id
from shop.records.listing import count_in_brokers, list_jobs, matching_rows

_NOT_FOUND = (
    "That does not say whether it ran. It may have gone through Redis or RabbitMQ, or have ended "
    "over a day ago. With keep= on its actor, or SHOP_KEEP_DAYS, it could be found."
)


@cli.group()
def jobs() -> None:
    """Find, cancel and hurry jobs."""


def _job_id(text: str) -> str:
    if job_id := plain_id(text):
        return job_id
    raise click.BadParameter(f"{text!r} is no job's id. `shop jobs list` shows them.")


def _filters(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        options.search_option,
        click.option("--queue", help="Only this queue's jobs."),
        click.option("--actor", help="Only this actor's jobs."),
        click.option("--state", type=click.Choice(STATES, case_sensitive=False)),
    ):
        command = option(command)
    return command


def _choosing(command: Callable[..., None]) -> Callable[..., None]:
    command = click.argument("ids", nargs=-1, type=_job_id, metavar="[ID]...")(command)
    command = click.option("--all", "everything", is_flag=True, help="All that were sent by now.")(
        command
    )
    return _filters(click.option("--force", is_flag=True, help="Do not ask job by job.")(command))


def _fields(job: JobRecord, as_text: bool) -> dict[str, Any]:
    fields = {name: value for name, value in vars(job).items() if name != "result"}
    if as_text and job.progress:
        fields["progress"] = " of ".join(f"{each:,}" for each in job.progress if each is not None)
    if as_text and not job.batch_id:
        del fields["batch_id"]
    return fields


def _mention_brokers(wanted: JobFilter, what: str) -> None:
    try:
        for queue, count in count_in_brokers(the_shop(), wanted).items():
            click.echo(
                f"{what}: {count} job(s) of {queue.name} wait in {queue}, and can only be counted.",
                err=True,
            )
    except Unavailable as error:
        click.echo(f"The jobs in the broker could not be counted. {error}", err=True)


@jobs.command("list")
@_filters
@click.option(
    "--max", "most", type=click.IntRange(1, 10**9), default=50, show_default=True, metavar="N"
)
@options.format_option()
def list_them(most: int, output_format: str, **filters: Any) -> None:
    """List queued and failed jobs, and the ended ones that are kept."""
    wanted = JobFilter(**filters)
    found = list_jobs(the_shop(), wanted, most + 1).jobs
    rows = [_fields(job, output_format == "text") for job in found[:most]]
    if output_format == "text":
        columns = (
            "id",
            "state",
            "queue",
            "priority",
            "description",
            "attempts",
            "due_at",
            "progress",
            "reason",
        )
        rows = [{name: row[name] for name in columns} for row in rows]
    output.print_list(rows, output_format, "No job.")
    if len(found) > most:
        click.echo(f"There are more than these {most}. --max shows more.", err=True)
    _mention_brokers(wanted, "Not listed")


@jobs.command()
@click.argument("job_id", type=_job_id, metavar="ID")
@click.option(
    "-v", "verbose", count=True, help="-vv adds the arguments, the result and the exceptions."
)
@options.format_option()
def show(job_id: str, verbose: int, output_format: str) -> None:
    """Show one job, with its attempts."""
    runtime = the_shop()
    if (job := find_job(job_id)) is None:
        raise click.ClickException(f"No job {job_id} is known. {_NOT_FOUND}")
    fields = _fields(job, output_format == "text")
    if (wait := waits_for(runtime, job_id)) or output_format == "json":
        fields["waits_for"] = wait and wait.reason
    if job.state == FAILED:
        failures = list_failed(runtime, Selection(numbers_of(runtime, job_id)), 1)
        fields["handled"] = any(each.handled for each in failures)
    if verbose > 1:
        body = finding.body_of(runtime, job_id)
        fields["arguments"] = None if body is None else output.arguments_in(body)
        fields["result"] = as_json(job.result) if output_format == "json" else job.result
    history = [_attempt(each, verbose > 1) for each in finding.history_of(runtime, job_id)]
    if output_format == "json":
        return output.print_json(fields | {"history": history})
    output.print_fields(fields)
    if history:
        click.echo()
        output.print_table(history, ("started_at", "ended_at", "outcome", "reason"))
    for number, each in enumerate(history, 1):
        if each.get("exception"):
            output.say(f"\nAttempt {number}:\n{each['exception']}")


def _attempt(attempt: Attempt, with_exception: bool) -> dict[str, Any]:
    fields = attempt._asdict()
    for name in ("started_at", "ended_at"):
        fields[name] = fields[name] and datetime.fromtimestamp(fields[name], UTC)
    if not with_exception:
        del fields["exception"]
    return fields


def _chosen(
    verb: str, ids: tuple[str, ...], everything: bool, force: bool, wanted: JobFilter
) -> Iterator[list[str]]:
    """Their ids, in chunks."""
    runtime = the_shop()
    if ids and (everything or wanted != JobFilter()):
        raise click.UsageError("Give ids, or else --all or a filter.")
    if force and not (ids or everything or wanted != JobFilter()):
        raise click.UsageError(
            "Say which jobs: their ids, --all, --state, --actor, --queue or --search."
        )
    if verb == "Run" and not ids:
        wanted = replace(wanted, state=wanted.state or DELAYED)
    matching = ([row.job_id for row in rows] for rows in matching_rows(runtime, wanted))
    chunks = iter([list(dict.fromkeys(ids))]) if ids else matching
    if force:
        return chunks
    # Every question comes first, so that an interruption changes nothing.
    return iter([[each for each in chunk if _is_confirmed(verb, each)] for chunk in chunks])


def _is_confirmed(verb: str, job_id: str) -> bool:
    job = find_job(job_id)
    # One that is not found stays in, so that it is reported.
    return job is None or output.confirm(verb, f"{job.id}: {job.description} ({job.state})")


@jobs.command()
@_choosing
def cancel(ids: tuple[str, ...], everything: bool, force: bool, **filters: Any) -> None:
    """Cancel waiting and delayed jobs, and ask running ones to stop."""
    runtime, wanted = the_shop(), JobFilter(**filters)
    chosen = cancelled = running = 0
    for chunk in _chosen("Cancel", ids, everything, force, wanted):
        result = runtime.database.atomically(partial(cancel_by_ids, runtime, chunk))
        chosen += len(chunk)
        cancelled += result.cancelled
        running += result.asked_to_stop
    click.echo(f"Cancelled: {cancelled}.")
    if running:
        click.echo(
            f"Out of reach: {running} running. Each is asked to stop at its next checkpoint."
        )
    if ended := chosen - cancelled - running:
        click.echo(f"Out of reach: {ended} ended or not found.")
    if not ids:
        _mention_brokers(wanted, "Out of reach")
    elif cancelled < chosen:
        raise SystemExit(1)


@jobs.command("run-now")
@_choosing
def run_now(ids: tuple[str, ...], everything: bool, force: bool, **filters: Any) -> None:
    """Make delayed jobs due now."""
    chosen = due = 0
    for chunk in _chosen("Run", ids, everything, force, JobFilter(**filters)):
        chosen += len(chunk)
        due += the_shop().database.atomically(partial(end_delays_and_holds, chunk))
    click.echo(f"Due now: {due}.")
    if ids and due < chosen:
        raise click.ClickException(f"Not delayed, or not found: {chosen - due}.")
