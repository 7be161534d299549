"""CSV and XLSX, as grids in which the header is yet to be found."""

import codecs
import csv
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from shop.actors.transfers.files.archives import Budget, checked_zip, refusing_damage
from shop.actors.transfers.files.escapes import unguard_formula
from shop.errors import Refused

Rows = Iterator[tuple[int, Sequence[Any]]]

_BLOCK = 2**20
_MOST_CELLS = 20_000_000
# An empty cell takes as much memory as a full one, so past this many they must be few.
_FREE_CELLS, _CELLS_FOR_A_FILLED_ONE = 2_000_000, 20
_FILLED_CELL = re.compile(rb'c\s(?:[^<>]*?\s)?r=["\']([A-Za-z]{1,9})(\d{1,12})["\'][^<>]*(?<!/)>')


class Sheet(NamedTuple):
    """One way to see a file as rows. Only for CSV are several of them the same data."""

    name: str
    # Each row with its number, as a spreadsheet shows it. May be called again.
    rows: Callable[[], Rows]
    height: int | None


def encoding_of(path: Path, given: str | None) -> str:
    if given:
        try:
            "".encode(given)
        except (LookupError, ValueError):
            raise Refused(f'"{given}" is no encoding. Name one such as utf-8 or cp1250.') from None
        name = given
    else:
        from charset_normalizer import from_bytes

        found = from_bytes(_sample(path), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0)
        if (best := found.best()) is None:
            raise not_text()
        name = best.encoding
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


def _sample(path: Path) -> bytes:
    """Whole lines from the first part of the file that can tell encodings apart."""
    with path.open("rb") as source:
        while True:
            block = source.read(_BLOCK) + source.readline(_BLOCK)
            if b"\0" in block and len(block) % 2:
                # In UTF-16 a line's end has a second byte.
                block += source.read(1)
            if not block.isascii() or b"\0" in block or not source.peek(1):
                return block


def not_text() -> Refused:
    return Refused(
        "The file is not text in UTF-8, UTF-16 or Windows-1252. If it is text, name its encoding "
        "with --encoding, or save it as UTF-8. If it is a workbook, save it as .xlsx."
    )


def csv_sheets(path: Path, encoding: str) -> list[Sheet]:
    with path.open("rb") as source:
        lines = sum(block.count(b"\n") for block in iter(partial(source.read, _BLOCK), b""))
    with path.open(encoding=encoding, errors="replace") as text:
        first = text.readline(1000)
    if "\0" in first or first.startswith("PK\x03\x04"):
        raise not_text()
    declared = re.fullmatch(r'"?sep=([^\w"])"?[,;\t]*\s*', first, re.IGNORECASE)
    return [
        Sheet("", partial(_csv_rows, path, encoding, separator, bool(declared)), lines or None)
        for separator in (declared[1] if declared else ",;\t|")
    ]


def _csv_rows(path: Path, encoding: str, separator: str, after_first_line: bool) -> Rows:
    number = 0
    with path.open(encoding=encoding, newline="") as text:
        try:
            if after_first_line:
                text.readline()
            # Strict, or a quote that is never closed would swallow the rows below it.
            reader = csv.reader(text, delimiter=separator, strict=True, skipinitialspace=True)
            for number, cells in enumerate(reader, start=1):
                if "'" in (joined := "".join(cells)) or "=" in joined:
                    cells = [unguard_formula(cell) for cell in cells]
                yield number, cells
        except UnicodeError:
            raise not_text() from None
        except csv.Error as error:
            raise Refused(
                f"Row {number + 1} is not valid CSV ({error}). Look for a quote that is not "
                "closed, or save the file again from a spreadsheet."
            ) from None


def xlsx_sheets(path: Path, budget: Budget) -> list[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    with refusing_damage("XLSX workbook"):
        _check_workbook(path, budget)
        try:
            with path.open("rb") as source, CalamineWorkbook.from_filelike(source) as workbook:
                grids = [
                    workbook.get_sheet_by_name(sheet.name)
                    for sheet in workbook.sheets_metadata
                    if sheet.visible == SheetVisibleEnum.Visible
                ]
        except CalamineError as error:
            raise ValueError from error
    return [Sheet(grid.name, partial(_grid_rows, grid), grid.end[0]) for grid in grids if grid.end]


def _grid_rows(grid: Any) -> Rows:
    return enumerate(grid.iter_rows(), start=1)


def _check_workbook(path: Path, budget: Budget) -> None:
    """The reader keeps a full rectangle in memory, so one far cell could ask for all there is."""
    cells = filled = 0
    with checked_zip(path, budget) as archive:
        for entry in archive.infolist():
            width = height = 0
            tail = b""
            with archive.open(entry) as source:
                for block in budget.blocks(source):
                    if b"<!ENTITY" in (block := tail + block):
                        raise Refused("The workbook declares XML entities, which are refused.")
                    if found := _FILLED_CELL.findall(block):
                        filled += len(found)
                        letters, numbers = zip(*found, strict=True)
                        width = max(width, *map(_column_number, set(letters)))
                        height = max(chain([height], map(int, numbers)))
                    tail = block[-200:]
                    if cells + width * height > _MOST_CELLS:
                        raise Refused(
                            "The workbook spans more than 20,000,000 cells. "
                            "Delete any stray cell far from the table, or save it as CSV."
                        )
            cells += width * height
    if cells > _FREE_CELLS + filled * _CELLS_FOR_A_FILLED_ONE:
        raise Refused(
            f"The workbook spans {cells:,} cells, and nearly all are empty. "
            "Delete the stray cell far from the table (Ctrl+End finds it), or save it as CSV."
        )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters.upper())))
