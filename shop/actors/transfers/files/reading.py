"""From a file, in any format or archive, to numbered rows under a known header."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from shop.actors.transfers.files import archives
from shop.actors.transfers.files.cells import CellError, readings_of
from shop.actors.transfers.files.documents import document_sheets, json_records, xml_records
from shop.actors.transfers.files.headers import Columns
from shop.actors.transfers.files.sheets import Rows, Sheet, csv_sheets, encoding_of, xlsx_sheets
from shop.errors import Refused

_HEADER_WITHIN = 50
_MOST_COLUMNS = 16384


@dataclass(frozen=True)
class ReadOptions:
    # A column's name, and the header that the user says it has.
    columns: Mapping[str, str] = field(default_factory=dict)
    decimal: str | None = None
    encoding: str | None = None


class _Header(NamedTuple):
    # Whether it has all that is required, how many columns it names, and how many cells it fills.
    merit: tuple[bool, int, int]
    number: int
    cells: list[str]
    sheet: Sheet


class Table:
    def __init__(self, header: _Header, positions: dict[str, int]) -> None:
        self.headers = header.cells
        self.positions = positions
        height = header.sheet.height
        self.expected_rows = height and max(1, height - header.number)
        self._header = header
        self._marks: dict[int, str | None] = {}

    def rows(self) -> Rows:
        """Those below the header that hold anything."""
        first = self._header.number + 1
        for number, cells in self._header.sheet.rows():
            if number >= first and _has_content(cells):
                yield number, cells

    def check_width(self, cells: Sequence[Any]) -> None:
        if _has_content(cells[len(self.headers) :]):
            raise CellError(
                f"has more cells ({len(cells)}) than the header ({len(self.headers)}). "
                "Put quotes around any value that holds the separator"
            )

    def decimal_mark(self, index: int) -> str | None:
        """The one mark that the column's other cells prove."""
        if index not in self._marks:
            proven: set[str] = set()
            for _, cells in self.rows():
                cell = cells[index] if index < len(cells) else None
                if (
                    type(cell) is str
                    and not cell.isdigit()
                    and len(marks := readings_of(cell)) == 1
                ):
                    proven.update(marks)
            self._marks[index] = proven.pop() if len(proven) == 1 else None
        return self._marks[index]


def _has_content(cells: Sequence[Any]) -> bool:
    for cell in cells:  # noqa: SIM110 (a generator here costs a tenth of an import)
        if type(cell) is not str or cell.strip():
            return True
    return False


def check_file(path: Path) -> None:
    archives.check_name(path.name)
    if not path.is_file():
        raise Refused(f'There is no file "{path.name}" there.')
    if path.stat().st_size > archives.MAX_UPLOAD:
        raise Refused(archives.TOO_LARGE)


@contextmanager
def open_table(
    path: Path, columns: Columns, options: ReadOptions, scratch: Path | None = None
) -> Iterator[Table]:
    """What has to be extracted goes in a folder under `scratch`, for the length of the block."""
    check_file(path)
    _, file_format, archive = archives.split_name(path.name)
    budget = archives.Budget()
    with TemporaryDirectory(prefix="extracted-", dir=scratch) as folder:
        if archive:
            path, file_format = archives.extract(path, archive, Path(folder), budget)
        sheets = _sheets(path, file_format, options, budget) if path.stat().st_size else []
        within = 1 if file_format in ("json", "xml") else _HEADER_WITHIN
        header = _best_header(sheets, columns, options, within)
        yield Table(header, columns.positions(header.cells, options.columns))


def _sheets(
    path: Path, file_format: str | None, options: ReadOptions, budget: archives.Budget
) -> list[Sheet]:
    if file_format == "xlsx":
        return xlsx_sheets(path, budget)
    if file_format == "xml":
        return document_sheets(partial(xml_records, path))
    encoding = encoding_of(path, options.encoding)
    if file_format == "json":
        return document_sheets(partial(json_records, path, encoding))
    return csv_sheets(path, encoding)


def _best_header(
    sheets: list[Sheet], columns: Columns, options: ReadOptions, within: int
) -> _Header:
    headers: list[_Header] = []
    fault = None
    for sheet in sheets:
        try:
            headers += _header_in(sheet, columns, options, within)
        except Refused as error:
            # Read with the wrong separator, a good CSV file looks broken.
            fault = fault or error
    if not headers:
        raise fault or Refused("The file is empty, or holds no table.")
    complete = [each.sheet.name for each in headers if each.merit[0] and each.sheet.name]
    if len(complete) > 1:
        raise Refused(
            f"The file holds several tables with these columns ({', '.join(complete[:5])}). "
            "Keep one of them, or merge them."
        )
    return max(headers, key=lambda each: each.merit)


def _header_in(sheet: Sheet, columns: Columns, options: ReadOptions, within: int) -> list[_Header]:
    """The first row that has the required columns or, for the message, the nearest to it."""
    best: list[_Header] = []
    for number, row in islice((each for each in sheet.rows() if _has_content(each[1])), within):
        if len(row) > _MOST_COLUMNS:
            raise Refused(f"Row {number} has more than {_MOST_COLUMNS:,} cells.")
        cells = [str(cell).strip() for cell in row]
        found = columns.candidates(cells, options.columns)
        merit = (not columns.missing(found, options.columns), len(found), sum(map(bool, cells)))
        if not best or merit > best[0].merit:
            best = [_Header(merit, number, cells, sheet)]
        if merit[0]:
            break
    return best
