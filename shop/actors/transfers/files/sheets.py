"""A file as rows, in which the header is yet to be found."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from shop.errors import Refused

Rows = Iterator[tuple[int, Sequence[Any]]]


class Sheet(NamedTuple):
    """One way to see a file as rows. Only for CSV are several of them the same data."""

    name: str
    # Each row with its number, as a spreadsheet shows it. May be called again.
    rows: Callable[[], Rows]
    height: int | None
    # JSON or XML. Its name is then the records' path, and a header with a slash is a path too.
    is_document: bool = False
    separator: str | None = None
    # For a column's index, the signs and words that a workbook's number formats show there.
    formats: Callable[[int], set[str]] = lambda _: set()


class BrokenRow(list[str]):
    """A line of CSV whose quotes cannot be read, cut at each separator."""


def has_content(cells: Sequence[Any]) -> bool:
    for cell in cells:  # noqa: SIM110 (a generator here costs a tenth of an import)
        if type(cell) is not str or cell.strip():
            return True
    return False


def cell_at(cells: Sequence[Any], index: int) -> Any:
    return cells[index] if index < len(cells) else ""


def column_name(index: int) -> str:
    from xlsxwriter.utility import xl_col_to_name

    return str(xl_col_to_name(index))


SEPARATORS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar"}


def separator_named(typed: str) -> str:
    names = {name: sign for sign, name in SEPARATORS.items()} | {"\\t": "\t", "pipe": "|"}
    if len(separator := names.get(typed.lower(), typed)) != 1 or separator in '"\r\n':
        raise Refused("The separator is one character, or comma, semicolon, tab or bar.").about(
            "separator"
        )
    return separator
