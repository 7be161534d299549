"""CSV, in which a stray quote costs its own row and no other."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from shop.actors.transfers.files.archives import MAX_EXTRACTED
from shop.actors.transfers.files.encodings import not_text
from shop.actors.transfers.files.escapes import unguard_formula
from shop.actors.transfers.files.sheets import SEPARATORS, BrokenRow, Rows, Sheet
from shop.errors import Refused

_BLOCK = 2**20
# After a stray quote the lines below it are read again, and a file could make that endless.
_LONGEST_RECORD_LINES, _MOST_LINES_AGAIN = 20_000, 1_000_000


def csv_sheets(path: Path, encoding: str, given: str | None) -> list[Sheet]:
    # The limit belongs to the process. By default one long description would refuse the file.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_EXTRACTED))
    with path.open("rb") as source:
        lines = sum(block.count(b"\n") for block in iter(partial(source.read, _BLOCK), b""))
    with path.open(encoding=encoding, errors="replace") as text:
        first = text.readline(1000)
    if "\0" in first or first.startswith("PK\x03\x04"):
        raise not_text()
    declared = re.fullmatch(r'"?sep=([^\w"])"?[,;\t]*\s*', first, re.IGNORECASE)
    return [
        Sheet(
            "",
            partial(_rows, path, encoding, separator, bool(declared)),
            lines or None,
            separator=separator,
        )
        for separator in given or (declared[1] if declared else SEPARATORS)
    ]


def _rows(path: Path, encoding: str, separator: str, after_first_line: bool) -> Rows:
    with path.open(encoding=encoding, newline="") as text:
        try:
            if after_first_line:
                text.readline()
            for number, cells in enumerate(_records(text, separator), start=1):
                if "'" in (joined := "".join(cells)) or "=" in joined:
                    cells[:] = map(unguard_formula, cells)
                yield number, cells
        except UnicodeError:
            raise not_text() from None


def _reader(lines: Iterable[str], separator: str, escape: str | None = None) -> Iterator[list[str]]:
    return csv.reader(
        lines, delimiter=separator, escapechar=escape, strict=True, skipinitialspace=True
    )


def _records(text: Iterator[str], separator: str) -> Iterator[list[str]]:
    taken: list[str] = []
    again: deque[str] = deque()
    widths: set[int] = set()
    read_again = 0

    def lines() -> Iterator[str]:
        while line := again.popleft() if again else next(text, ""):
            taken.append(line)
            yield line
            if len(taken) > _LONGEST_RECORD_LINES:
                return

    while True:
        with suppress(csv.Error):
            for cells in _reader(lines(), separator):
                if len(taken) > 1 and _are_whole_rows(taken, cells, separator, widths):
                    break
                taken.clear()
                widths.add(len(cells))
                yield cells
        if not taken:
            return
        if (read_again := read_again + len(taken)) > _MOST_LINES_AGAIN:
            raise Refused("Too many quotes are not closed. Save the file again from a spreadsheet.")
        again.extendleft(reversed(taken[1:]))
        yield _line_alone(taken[0], separator, widths)
        taken.clear()


def _are_whole_rows(lines: list[str], cells: list[str], separator: str, widths: set[int]) -> bool:
    """Two stray quotes make one valid cell of all the rows between them."""
    # Prose has a space after its commas. That tells it from cells, unless the file has one too.
    spaced = separator + " "
    is_prose = "".join(lines).count(spaced) == "".join(cells).count(spaced)
    found = [
        line.count(separator) - is_prose * line.count(spaced) + 1 for line in lines if line.strip()
    ]
    # A value that was quoted on purpose and holds line ends has no reason to be so regular.
    return min(found) > 1 and sum(each in widths for each in found) > max(1, len(found) / 2)


def _line_alone(line: str, separator: str, widths: set[int]) -> list[str]:
    """As two other kinds of writers mean it: with \\" for a quote, or with no quoting at all."""
    if '\\"' in line:
        with suppress(csv.Error):
            only_before_quotes = re.sub(r'\\(?!")', r"\\\\", line)
            if len(cells := next(_reader([only_before_quotes], separator, "\\"))) in widths:
                return cells
    cells = line.rstrip("\r\n").split(separator)
    opened = [cell.strip() for cell in cells if cell.lstrip().startswith('"')]
    are_words = all(each.count('"') % 2 == 0 and not each.endswith('"') for each in opened)
    return cells if are_words and len(cells) in widths else BrokenRow(cells)
