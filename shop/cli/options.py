"""Options and types that several commands share."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from shop.records.searching import Search

F = TypeVar("F", bound=Callable[..., Any])

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


class Number(click.FloatRange):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return (
            number if math.isfinite(number) else self.fail(f"{value!r} is no number.", param, ctx)
        )


def format_option(*more: str) -> Callable[[F], F]:
    choices = click.Choice(["text", "json", *more], case_sensitive=False)
    return click.option(
        "--format", "output_format", type=choices, default="text", help="How to print it."
    )


search_option = click.option(
    "--search",
    metavar="TEXT",
    callback=lambda _context, _option, text: Search(text) if text and text.strip() else None,
    help="In the description, the reason, the actor, or the id of the job or its batch.",
)


def column_pairs(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    pairs = [each.partition("=") for each in given]
    if not all(name.strip() and header.strip() for name, _, header in pairs):
        raise click.BadParameter('write NAME=HEADER, such as stock="Qty on hand".')
    return {name.strip().lower(): header for name, _, header in pairs}


def table_shape(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "--header-row",
            type=click.IntRange(0),
            metavar="N",
            help="From 1. With 0 there is none, and the columns are called A, B and so on.",
        ),
        click.option("--separator", help="One character, or comma, semicolon, tab or bar."),
    ):
        command = option(command)
    return command
