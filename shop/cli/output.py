"""Results on standard output, as a table or as JSON."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

import click

from shop.brokers.codec import decode
from shop.errors import Unreadable


def printable(value: object) -> str:
    """Other people's text must not reach the terminal as escape codes."""
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S %Z}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return (
        "-"
        if value is None
        else re.sub("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", str(value))
    )


def say(text: object) -> None:
    click.echo(printable(text))


def print_json(value: object) -> None:
    def plain(other: object) -> str:
        return other.isoformat(timespec="seconds") if isinstance(other, datetime) else str(other)

    click.echo(json.dumps(value, indent=2, default=plain))


def print_table(rows: Sequence[Mapping[str, object]], columns: Iterable[str] = ()) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    names = list(columns or rows[0])
    table = Table(box=None, pad_edge=False)
    for name in names:
        table.add_column(name.replace("_", " ").capitalize(), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(row[name])) for name in names))
    # A pipe has no width to wrap at.
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_list(rows: Sequence[Mapping[str, object]], output_format: str, if_empty: str) -> None:
    if output_format == "json":
        print_json(rows)
    elif rows:
        print_table(rows)
    else:
        click.echo(if_empty)


def print_fields(fields: Mapping[str, object]) -> None:
    for name, value in fields.items():
        click.echo(f"{name.replace('_', ' ').capitalize() + ':':13}{printable(value)}")


def confirm(verb: str, job: str) -> bool:
    say(job)
    try:
        return click.confirm(f"{verb} it?", err=True)
    except click.Abort:
        raise click.ClickException("Nothing was changed. In a script, add --force.") from None


def arguments_in(body: bytes) -> object:
    try:
        envelope = decode(body)
    except Unreadable:
        return body.decode(errors="backslashreplace")
    return {"args": envelope.args, "kwargs": envelope.kwargs}
