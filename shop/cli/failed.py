"""`shop failed`."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any
from uuid import UUID

import click

from shop.cli.options import Number, format_option
from shop.cli.output import arguments_in, confirm, print_fields, print_json, print_list
from shop.cli.root import cli, the_shop
from shop.failed import listing, removal
from shop.failed.listing import Selection
from shop.failed.replay import Replay, replay_jobs

_REPLAY_REPORTS = {
    Replay.QUEUED: "Replayed: {} back in the queue.",
    Replay.DONE: "Replayed: {} ran at once, as there is no queue.",
    Replay.FAILED_AGAIN: "Failed again: {}. See `shop failed show`.",
    Replay.UNREADABLE: "Still unreadable, and left in place: {}.",
    Replay.HANDLED: (
        "Left out, as their on_failure job was sent: {}. To replay them too, add --include-handled."
    ),
    Replay.EXPIRED: "Left out, as they have expired: {}. Remove them, or send them anew.",
    Replay.GONE: "Not found, or already replayed or removed by someone else: {}.",
}


@cli.group()
def failed() -> None:
    """Jobs that used up their attempts."""


def _either_id(text: str) -> int | str:
    with suppress(ValueError):
        return str(UUID(text.strip()))
    with suppress(ValueError):
        return int(text)
    raise click.BadParameter(f"{text!r} is neither a failed job's number nor a job's id.")


def _numbers(ids: Iterable[int | str]) -> list[int]:
    numbers = []
    for position, each in enumerate(dict.fromkeys(ids), 1):
        found = [each] if isinstance(each, int) else listing.numbers_of(the_shop(), each)
        # No job has a negative number, so an id that is not found is reported as any other.
        numbers += found or [-position]
    return numbers


def _filters(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option("--actor", help="Only this actor's jobs.")(command)
    return click.option("--queue", help="Only this queue's jobs.")(command)


def _choosing(command: Callable[..., None]) -> Callable[..., None]:
    command = click.argument("ids", nargs=-1, type=_either_id, metavar="[ID]...")(command)
    command = click.option(
        "--all", "everything", is_flag=True, help="All that have failed by now."
    )(command)
    return _filters(click.option("--force", is_flag=True, help="Do not ask job by job.")(command))


@failed.command()
@click.argument("job_id", type=_either_id, required=False, metavar="[ID]")
@click.option(
    "--max", "most", type=click.IntRange(1, 10**9), default=50, show_default=True, metavar="N"
)
@click.option(
    "-v", "verbose", count=True, help="With an ID, -vv adds the arguments and the exception."
)
@_filters
@format_option()
def show(
    job_id: int | str | None, most: int, verbose: int, output_format: str, **filters: Any
) -> None:
    """List failed jobs, newest first, or show one by its number or its id."""
    runtime = the_shop()
    selection = Selection(None if job_id is None else _numbers([job_id]), **filters)
    rows = [asdict(job) for job in listing.list_failed(runtime, selection, most)]
    for row in rows:
        del row["cause"], row["error"]
    if job_id is None:
        print_list(rows, output_format, "No failed job.")
        if len(rows) == most and (total := listing.count_failed(runtime, selection)) > most:
            click.echo(f"These are the newest {most} of {total}. --max shows more.", err=True)
        if verbose > 1:
            click.echo(
                "The arguments and the exception need an ID: `failed show ID -vv`.", err=True
            )
        return
    if not rows:
        raise click.ClickException(
            f"There is no failed job {job_id}. `shop failed show` lists them."
        )
    if verbose > 1:
        body, exception = listing.private_details(runtime, rows[0]["id"])
        rows[0] |= {"arguments": arguments_in(body), "exception": exception}
    if output_format == "json":
        return print_json(rows)
    print_fields(rows[0])


def _chosen(
    verb: str,
    ids: tuple[int | str, ...],
    everything: bool,
    force: bool,
    asks_of_handled: bool = True,
    **filters: Any,
) -> Selection:
    if ids and everything:
        raise click.UsageError("Give ids or --all, not both.")
    if force and not (ids or everything or any(filters.values())):
        raise click.UsageError("Say which jobs: their ids, --all, --actor or --queue.")
    numbers = _numbers(ids)
    selection = Selection(numbers or None, **filters)
    if force:
        return selection
    runtime = the_shop()
    accepted, seen = [], set()
    for chunk in listing.chunks_of(runtime, selection):
        for job in reversed(listing.list_failed(runtime, Selection(chunk), len(chunk))):
            seen.add(job.id)
            told = f"{job.id}: {job.description}\n  {job.reason}"
            told += "\n  Its on_failure job was sent." * job.handled
            # One that the replay will leave out stays in, so that it is counted.
            if (job.handled and not asks_of_handled) or confirm(verb, told):
                accepted.append(job.id)
    # Ids that were not found stay in, so that they are reported.
    return replace(selection, ids=[*accepted, *(set(numbers) - seen)])


@failed.command()
@_choosing
@click.option(
    "--include-handled", is_flag=True, help="Also the jobs whose on_failure job was sent."
)
def replay(include_handled: bool, **choice: Any) -> None:
    """Put failed jobs back in their queue, with fresh attempts."""
    include_handled |= len(set(choice["ids"])) == 1
    selection = _chosen("Replay", asks_of_handled=include_handled, **choice)
    outcomes = replay_jobs(the_shop(), selection, include_handled=include_handled)
    if not outcomes:
        click.echo("Nothing was replayed.")
    for outcome, count in outcomes.items():
        click.echo(
            _REPLAY_REPORTS[outcome].format(count), err=outcome not in (Replay.QUEUED, Replay.DONE)
        )
    is_missed = choice["ids"] and outcomes.keys() - {Replay.QUEUED, Replay.DONE}
    if outcomes[Replay.FAILED_AGAIN] or outcomes[Replay.UNREADABLE] or is_missed:
        raise SystemExit(1)


failed.add_command(replay, "retry")


@failed.command()
@_choosing
def remove(**choice: Any) -> None:
    """Delete failed jobs for good."""
    selection = _chosen("Remove", **choice)
    count = removal.remove(the_shop(), selection)
    click.echo(f"Removed: {count}.")
    if missed := len(set(selection.ids or ())) - count if choice["ids"] else 0:
        raise click.ClickException(_REPLAY_REPORTS[Replay.GONE].format(missed))


@failed.command()
@click.option(
    "--older-than", type=Number(0), default=removal.KEPT_DAYS, show_default=True, metavar="DAYS"
)
@click.option("--dry-run", is_flag=True, help="Only count them.")
def purge(older_than: float, dry_run: bool) -> None:
    """Delete old failed jobs."""
    count = removal.purge(the_shop(), older_than, dry_run)
    click.echo(f"{'Would remove' if dry_run else 'Removed'}: {count}.")
