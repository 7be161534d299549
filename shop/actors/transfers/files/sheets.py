"""A file as rows, in which the header is yet to be found."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

Rows = Iterator[tuple[int, Sequence[Any]]]


class Sheet(NamedTuple):
    """One way to see a file as rows. Only for CSV are several of them the same data."""

    name: str
    # Each row with its number, as a spreadsheet shows it. May be called again.
    rows: Callable[[], Rows]
    height: int | None
    # JSON or XML. Its name is then the records' path, and a header with a slash is a path too.
    is_document: bool = False


class BrokenRow(list[str]):
    """A line of CSV whose quotes cannot be read, cut at each separator."""
