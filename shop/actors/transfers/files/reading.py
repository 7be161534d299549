"""From a file, in any format or archive, to the one table in it that has the wanted columns."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from shop.actors.transfers.files import archives
from shop.actors.transfers.files.currencies import announced_in, currencies_in
from shop.actors.transfers.files.delimited import csv_sheets
from shop.actors.transfers.files.documents import document_sheets, json_records, xml_records
from shop.actors.transfers.files.doubts import refuse_if_in_doubt
from shop.actors.transfers.files.encodings import encoding_notices, encoding_of
from shop.actors.transfers.files.headers import Columns
from shop.actors.transfers.files.sheets import Sheet
from shop.actors.transfers.files.table import Header, Table, has_content
from shop.actors.transfers.files.workbooks import xlsx_sheets
from shop.errors import Refused
from shop.texts import Text

_HEADER_WITHIN = 50
_MOST_COLUMNS = 16384
# What a file of refused rows has before the original cells.
REFUSAL_HEADERS = ["row", "reason"]


@dataclass(frozen=True)
class ReadOptions:
    # A column's name, and the header that the user says it has.
    columns: Mapping[str, str] = field(default_factory=dict)
    decimal: str | None = None
    encoding: str | None = None


def check_file(path: Path) -> None:
    archives.check_name(path.name)
    if not path.is_file():
        raise Refused(Text('There is no file "{}" there.', path.name))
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
        sheets, notices = _sheets(path, file_format, options, budget)
        table = Table(_best_header(sheets, columns, options.columns), columns, options.columns)
        table.first_notices = notices
        refuse_if_in_doubt(table, columns)
        yield table


def _sheets(
    path: Path, file_format: str | None, options: ReadOptions, budget: archives.Budget
) -> tuple[list[Sheet], list[str]]:
    if not path.stat().st_size:
        return [], []
    if file_format == "xlsx":
        return xlsx_sheets(path, budget), []
    if file_format == "xml":
        return document_sheets(partial(xml_records, path)), []
    encoding = encoding_of(path, options.encoding)
    notices = [] if options.encoding else encoding_notices(path, encoding)
    if file_format == "json":
        return document_sheets(partial(json_records, path, encoding)), notices
    return csv_sheets(path, encoding), notices


def _best_header(sheets: list[Sheet], columns: Columns, chosen: Mapping[str, str]) -> Header:
    def merit(header: Header) -> tuple[bool, int, int, int]:
        """Of a document's nested records, the one that has most of what is required in itself."""
        is_complete = not columns.missing(header.places, chosen)
        required = (header.places.get(name) for group in columns.required for name in group)
        borrowed = sum(all(map(header.is_path, each.sources)) for each in required if each)
        return (
            is_complete,
            -borrowed * is_complete,
            len(header.places),
            sum(map(bool, header.cells)),
        )

    headers: list[Header] = []
    fault = None
    for sheet in sheets:
        try:
            found = []
            for header in _possible_headers(sheet, columns, chosen):
                found.append(header)
                if merit(header)[0]:
                    break
            headers += [max(found, key=merit)] if found else []
        except Refused as error:
            # Read with the wrong separator, a good CSV file looks broken.
            fault = fault or error
    if not headers:
        raise fault or Refused("The file is empty, or holds no table.")
    best = max(headers, key=merit)
    equals = [each.sheet.name for each in headers if merit(each)[:2] == merit(best)[:2]]
    if merit(best)[0] and best.sheet.name and len(equals) > 1:
        raise Refused(
            Text(
                "The file holds several tables with these columns ({}). Keep one of them, or "
                "merge them.",
                ", ".join(equals[:5]),
            )
        )
    return best


def _possible_headers(
    sheet: Sheet, columns: Columns, chosen: Mapping[str, str]
) -> Iterator[Header]:
    within, currency = sheet.name if sheet.is_document else "", ""
    filled = (each for each in sheet.rows() if has_content(each[1]))
    for number, row in islice(filled, 1 if sheet.is_document else _HEADER_WITHIN):
        if len(row) > _MOST_COLUMNS:
            raise Refused(Text("Row {} has more than {} cells.", number, f"{_MOST_COLUMNS:,}"))
        cells = [str(cell).strip() for cell in row]
        is_needed = any(name in columns.spellings and name not in cells[2:] for name in cells[:2])
        if cells[:2] == REFUSAL_HEADERS and not is_needed:
            cells[:2] = "", ""
        places = columns.match(cells, chosen, within)
        # A title's currency goes to the headers, and so stays with a row that is refused.
        for index in (places[name].sources[0] for name in columns.money if name in places):
            if currency and currencies_in(cells[index]) is None:
                cells[index] += f" ({currency})"
        yield Header(sheet, number, cells, places)
        currency = announced_in(" ".join(cells)) or currency
