"""`shop import`, `shop export` and `shop transfer`."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from shop.actors.transfers import launching, records, storage
from shop.actors.transfers.files.questions import Answers
from shop.actors.transfers.progress import Watcher
from shop.actors.transfers.records import DONE, FAILED, Transfer
from shop.actors.transfers.remote import Remote, is_url
from shop.actors.transfers.running import perform
from shop.actors.transfers.storage import IMPORT
from shop.cli.options import EXISTING_FILE, column_pairs, format_option, table_shape
from shop.cli.output import print_json, print_list, print_table, say
from shop.cli.root import cli, the_shop
from shop.errors import ShopError, summary_of
from shop.host.scope import in_job_context
from shop.jobs.reasons import shown_reason

_MARKS = {".": ".", "point": ".", "dot": ".", ",": ",", "comma": ","}
_background = click.option("--background", is_flag=True, help="Queue it for a worker.")


@contextmanager
def _progress_bar() -> Iterator[Watcher | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task("Rows", total=None)
        yield lambda done, total: progress.update(bar, completed=done, total=total)


def _launch(draft: launching.Draft, background: bool) -> Transfer:
    if background or "state" in draft:
        return launching.launch(draft, None)
    runtime = the_shop()
    transfer_id = launching.record(draft, here=True)
    try:
        with _progress_bar() as watcher:
            in_job_context(runtime, lambda: perform(runtime, transfer_id, watcher), reset=True)
    except (ShopError, OSError):
        raise
    except Exception as error:
        raise click.ClickException(f"{shown_reason(error)} ({summary_of(error)})") from None
    return records.required_transfer(transfer_id)


@cli.command("import")
@click.argument("kind")
@click.argument("source")
@click.option("--dry-run", is_flag=True, help="Show the old and new values, and change nothing.")
@click.option(
    "--column",
    "columns",
    multiple=True,
    callback=column_pairs,
    metavar="NAME=HEADER",
    help="Say which header, or path, a column has. - leaves it out.",
)
@click.option(
    "--decimal",
    type=click.Choice(list(_MARKS), case_sensitive=False),
    help="The file's decimal mark.",
)
@click.option("--encoding", help="If it is not UTF-8, UTF-16 or Windows-1252.")
@click.option("--currency", metavar="CODE", help="That of the file's prices.")
@table_shape
@click.option("--if-changed", is_flag=True, help="Skip a file that equals the last from there.")
@click.option("--force", is_flag=True, help="Apply it even if it looks like an accident.")
@_background
@format_option()
def import_file(
    kind: str,
    source: str,
    dry_run: bool,
    if_changed: bool,
    force: bool,
    background: bool,
    output_format: str,
    **given: Any,
) -> None:
    """Import a CSV, XLSX, JSON or XML file, or an archive of one, from a path or a URL."""
    if not is_url(source):
        EXISTING_FILE.convert(source, None, click.get_current_context())
    answers = Answers(decimal=_MARKS.get(given.pop("decimal")), **given)
    flags = {"dry_run": dry_run, "if_changed": if_changed, "force": force}
    transfer = _launch(
        launching.draft_of_copy(the_shop(), kind, source, answers, None, **flags), background
    )
    _report(transfer, output_format)
    outcome = transfer.outcome
    if outcome.get("stopped"):
        raise click.ClickException("Confirm it on the Imports page, or repeat it with --force.")
    if (
        transfer.state == DONE
        and not outcome.get("skipped")
        and outcome["imported"] < max(1, outcome["refused"])
    ):
        raise SystemExit(1)


@cli.command("export")
@click.argument("kind")
@click.option(
    "--output",
    "-o",
    required=True,
    metavar="FILE_OR_URL",
    help="Its name gives the format and the archive. - is CSV on standard output.",
)
@click.option("--from", "first_day", metavar="DATE", help="The first day, as YYYY-MM-DD.")
@click.option("--to", "last_day", metavar="DATE", help="The last day, included.")
@click.option("--semicolons", is_flag=True, help="CSV with semicolons and decimal commas.")
@_background
@format_option()
def export_file(
    kind: str,
    output: str,
    first_day: str | None,
    last_day: str | None,
    semicolons: bool,
    background: bool,
    output_format: str,
) -> None:
    """Export to a file or a URL. With --background, a file is made in the data folder."""
    runtime, target = the_shop(), Path(output).resolve()
    remote = Remote(output) if is_url(output) else None
    if output == "-" and background:
        raise click.UsageError("A worker cannot write to this standard output. Name a file.")
    if not (remote or output == "-" or background) and (
        target.is_dir() or not target.parent.is_dir()
    ):
        raise click.ClickException(
            f"{output} cannot be written. Name a file in an existing folder."
        )
    name = Path(remote.place).name if remote else f"{kind}.csv" if output == "-" else output
    draft = launching.draft_export(runtime, kind, name, first_day, last_day, semicolons)
    transfer = _launch(
        launching.to_a_url(draft, output) if remote and background else draft, background
    )
    if background or transfer.file is None:
        return _report(transfer, output_format)
    with storage.fetched(runtime, transfer.file) as file:
        if remote:
            remote.put(file)
        else:
            _hand_over(file, None if output == "-" else target)
    records.remove_file(runtime, transfer.id, transfer.file)
    if output_format == "json" and output != "-":
        print_json(transfer.outcome | {"file": remote.place if remote else str(target)})
    elif output != "-":
        say(
            f"Exported {transfer.outcome['exported']} rows to {remote.place if remote else output}."
        )


def _hand_over(file: Path, target: Path | None) -> None:
    if target is None:
        with file.open("rb") as source:
            return shutil.copyfileobj(source, sys.stdout.buffer)
    # In two steps, since a move between file systems is a copy.
    with TemporaryDirectory(prefix=".export-", dir=target.parent) as folder:
        Path(shutil.move(file, folder)).replace(target)


@cli.group()
def transfer() -> None:
    """Imports and exports that were launched."""


@transfer.command()
@click.argument("transfer_id", type=int, required=False, metavar="[ID]")
@format_option()
def show(transfer_id: int | None, output_format: str) -> None:
    """List the last transfers, or show one's progress or outcome."""
    the_shop()
    if transfer_id is not None:
        return _report(records.required_transfer(transfer_id), output_format)
    shown = ("id", "direction", "kind", "state", "file_name", "progress", "total", "created_at")
    rows = [
        {name: asdict(each)[name] for name in shown}
        for each in records.recent_transfers(None, None)
    ]
    print_list(rows, output_format, "No transfer.")


def _report(transfer: Transfer, output_format: str) -> None:
    outcome = transfer.outcome
    if transfer.state == FAILED:
        raise click.ClickException(f"Transfer {transfer.id} failed: {transfer.reason}")
    if transfer.reason:
        click.echo(transfer.reason, err=True)
    if transfer.refusals:
        click.echo(f"Every refused row is listed in {transfer.refusals}", err=True)
    if transfer.state != DONE:
        if output_format == "json":
            return print_json(
                {name: getattr(transfer, name) for name in ("id", "state", "progress", "total")}
            )
        so_far = f", at row {transfer.progress}" if transfer.progress else ""
        say(
            f"Transfer {transfer.id} is {transfer.state}{so_far}. "
            f"Follow it with `shop transfer show {transfer.id}`."
        )
    elif transfer.direction != IMPORT:
        if output_format == "json":
            return print_json(outcome | {"file": transfer.file})
        say(f"Exported {outcome['exported']} rows to {transfer.file or 'a file that has expired'}.")
    elif output_format == "json":
        print_json(outcome)
    else:
        _report_import(outcome)


def _shown_columns(changes: list[dict[str, Any]]) -> list[str]:
    return [name for name in changes[0] if name != "title" or any(each[name] for each in changes)]


def _report_import(outcome: dict[str, Any]) -> None:
    for notice in outcome.get("notices", ()):
        say(notice)
    if outcome.get("skipped"):
        return
    if outcome.get("dry_run"):
        if outcome["changes"]:
            print_table(changes := outcome["changes"], _shown_columns(changes))
        if outcome["more_changes"]:
            click.echo(f"And {outcome['more_changes']} more changes.")
        click.echo(
            "Dry run, so nothing was changed. Would import {imported} ({created} new, {changed} "
            "changed, {unchanged} unchanged), and refuse {refused}.".format(**outcome)
        )
    else:
        click.echo("Imported {imported}, refused {refused}.".format(**outcome))
    for error in outcome["errors"]:
        say(f"Row {error['row']}: {error['reason']}")
    if more := outcome["refused"] - len(outcome["errors"]):
        click.echo(f"And {more} more refused rows.")
    if any("decimal mark" in error["reason"] for error in outcome["errors"]):
        click.echo('--decimal "." or --decimal "," chooses the decimal mark.')
