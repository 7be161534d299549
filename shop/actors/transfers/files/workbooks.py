"""XLSX. The reader gives stored values, so what it would hide is looked for first."""

import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import ZipFile

from shop.actors.transfers.files.archives import Budget, checked_zip, refusing_damage
from shop.actors.transfers.files.cells import Unusable
from shop.actors.transfers.files.sheets import Rows, Sheet, column_name
from shop.errors import Refused
from shop.texts import Text

# The cells of a sheet that have no value to give, by row and column, from 1.
Gaps = dict[int, dict[int, Unusable]]

_MOST_CELLS = 20_000_000
# An empty cell takes as much memory as a full one, so past this many they must be few.
_FREE_CELLS, _CELLS_FOR_A_FILLED_ONE = 2_000_000, 20
_MOST_GAPS = 200_000
_LONGEST_FORMULA = 9000
_PLACE = rb"""c\s(?:[^<>]*?\s)?r=["']([A-Za-z]{1,9})(\d{1,12})["'][^<>]*(?<!/)>"""
_FILLED_CELL = re.compile(_PLACE)
_FORMULA_OR_ERROR = re.compile(rb"""[<:]f[\s>]|t=["']e["']""")
_WHOLE_CELL = re.compile(
    _PLACE + rb"\s*(<(?:\w+:)?f\b[^<]*(?:</(?:\w+:)?f>)?)?"
    rb"\s*(?:<(?:\w+:)?v\b[^<>]*>([^<]*)(?:</(?:\w+:)?v>)?)?\s*</(?:\w+:)?c>"
)
_LITERAL = re.compile(r'\[\$([^]-]*)[^]]*\]|"([^"]*)"|\\(.)|_.|([$€£¥])')
_ERROR = Unusable("is a formula's error. Correct the formula")
_UNCOMPUTED = Unusable(
    "is a formula that was never computed. Open the file in a spreadsheet, and save it again"
)


def xlsx_sheets(path: Path, budget: Budget) -> list[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    with refusing_damage("XLSX workbook"):
        with checked_zip(path, budget) as archive:
            gaps = _find_gaps(archive, _check_size(archive, budget))
        try:
            with path.open("rb") as source, CalamineWorkbook.from_filelike(source) as workbook:
                grids = [
                    workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
                    for sheet in workbook.sheets_metadata
                    if sheet.visible == SheetVisibleEnum.Visible
                ]
        except CalamineError as error:
            raise ValueError from error
    return [
        Sheet(
            grid.name,
            partial(_rows, grid, gaps.get(grid.name, {})),
            grid.end[0],
            formats=cache(partial(_formats_in, path, grid)),
        )
        for grid in grids
        if grid.end
    ]


def _rows(grid: Any, gaps: Gaps) -> Rows:
    for number, cells in enumerate(grid.iter_rows(), start=1):
        if number in gaps:
            for column, gap in gaps[number].items():
                if 0 <= (index := column - 1 - grid.start[1]) < len(cells):
                    cells[index] = gap
        yield number, cells


def _blocks(archive: ZipFile, name: str, budget: Budget, overlap: int) -> Iterator[bytes]:
    tail = b""
    with archive.open(name) as source:
        for block in budget.blocks(source):
            yield tail + block
            tail = block[-overlap:]


def _check_size(archive: ZipFile, budget: Budget) -> set[str]:
    """The reader keeps a full rectangle in memory, so one far cell could ask for all there is.

    Gives the entries that have a formula or an error.
    """
    cells = filled = 0
    computed = set()
    for name in archive.namelist():
        width = height = 0
        for block in _blocks(archive, name, budget, 200):
            if b"<!ENTITY" in block:
                raise Refused("The workbook declares XML entities, which are refused.")
            if found := _FILLED_CELL.findall(block):
                filled += len(found)
                letters, numbers = zip(*found, strict=True)
                width = max(width, *map(_column_number, set(letters)))
                height = max(chain([height], map(int, numbers)))
                if _FORMULA_OR_ERROR.search(block):
                    computed.add(name)
            if cells + width * height > _MOST_CELLS:
                raise Refused(
                    "The workbook spans more than 20,000,000 cells. "
                    "Delete any stray cell far from the table, or save it as CSV."
                )
        cells += width * height
    if cells > _FREE_CELLS + filled * _CELLS_FOR_A_FILLED_ONE:
        raise Refused(
            Text(
                "The workbook spans {} cells, and nearly all are empty. Delete the stray cell "
                "far from the table (Ctrl+End finds it), or save it as CSV.",
                f"{cells:,}",
            )
        )
    return computed


def _find_gaps(archive: ZipFile, entries: set[str]) -> dict[str, Gaps]:
    """By the sheet's name."""
    if not entries:
        return {}
    book, sheets = _elements(archive, "xl/workbook.xml"), _sheet_names(archive)
    # Programs that cannot compute write a zero, and ask the spreadsheet to do it on opening.
    asks = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book)
    return {
        sheets.get(PurePosixPath(name).name, ""): _gaps_in(archive, name, asks) for name in entries
    }


def _sheet_names(archive: ZipFile) -> dict[str | None, str]:
    """By their files' names."""
    files = {
        each["Id"]: PurePosixPath(each.get("Target", "")).name
        for each in _elements(archive, "xl/_rels/workbook.xml.rels")
        if "Id" in each
    }
    book = _elements(archive, "xl/workbook.xml")
    return {files.get(each.get("id", "")): each["name"] for each in book if "name" in each}


def _formats_in(path: Path, grid: Any, index: int) -> set[str]:
    """The words and signs that the number formats of that column show, such as `kr` or `SEK`."""
    with refusing_damage("XLSX workbook"), ZipFile(path) as archive:
        if not (shown := _words_by_style(archive)):
            return set()
        letters = column_name(index + grid.start[1]).encode()
        cell = re.compile(
            rb"""c\s(?=[^<>]*?r=["']%b\d)[^<>]*?\bs=["'](\d+)["'][^<>]*(?<!/)>""" % letters
        )
        names = _sheet_names(archive)
        return {
            shown.get(int(style), "")
            for entry in archive.namelist()
            if names.get(PurePosixPath(entry).name) == grid.name
            for block in _blocks(archive, entry, Budget(), 200)
            for style in set(cell.findall(block))
        } - {""}


def _words_by_style(archive: ZipFile) -> dict[int, str]:
    if "xl/styles.xml" not in archive.namelist():
        return {}
    elements = _elements(archive, "xl/styles.xml")
    words = {
        each.get("numFmtId"): "".join(
            map("".join, _LITERAL.findall(each["formatCode"].partition(";")[0]))
        ).strip()
        for each in elements
        if "formatCode" in each
    }
    # Of the two lists of styles, only the cells' own refer to the other.
    styles = (each for each in elements if "numFmtId" in each and "xfId" in each)
    return {
        index: word for index, each in enumerate(styles) if (word := words.get(each["numFmtId"]))
    }


def _elements(archive: ZipFile, name: str) -> list[dict[str, str]]:
    from defusedxml.ElementTree import ParseError, fromstring

    try:
        with archive.open(name) as source:
            root = fromstring(source.read(2**24))
    except (KeyError, ParseError) as error:
        raise ValueError from error
    return [
        {key.rpartition("}")[2]: value for key, value in each.attrib.items()}
        for each in root.iter()
    ]


def _gaps_in(archive: ZipFile, name: str, zero_is_uncomputed: bool) -> Gaps:
    gaps: Gaps = {}
    for block in _blocks(archive, name, Budget(), _LONGEST_FORMULA):
        for cell in _WHOLE_CELL.finditer(block):
            letters, row, formula, value = cell.groups()
            kind = re.search(rb"""\st=["'](\w+)""", cell[0].partition(b">")[0])
            if kind and kind[1] == b"e":
                gap = _ERROR
            elif formula and (
                (value == b"0" and zero_is_uncomputed)
                or not (value or (kind and kind[1] == b"str"))
            ):
                gap = _UNCOMPUTED
            else:
                continue
            gaps.setdefault(int(row), {})[_column_number(letters)] = gap
        if len(gaps) > _MOST_GAPS:
            raise Refused("The workbook is full of formulas with no value. Save it again, as CSV.")
    return gaps


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters.upper())))
