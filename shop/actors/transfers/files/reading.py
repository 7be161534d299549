"""From a file, in any format or archive, to the one table in it that has the wanted columns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from shop.actors.transfers.files import archives
from shop.actors.transfers.files.delimited import csv_sheets
from shop.actors.transfers.files.documents import document_sheets, json_records, xml_records
from shop.actors.transfers.files.doubts import doubts
from shop.actors.transfers.files.encodings import (
    encoding_notices,
    encoding_of,
    encoding_questions,
    is_unicode,
)
from shop.actors.transfers.files.header_rows import find_header, signature_of, top_rows
from shop.actors.transfers.files.headers import Columns
from shop.actors.transfers.files.new_doubts import new_doubts, proves_another_decimal_mark
from shop.actors.transfers.files.questions import Answers, Layout, OpenQuestions, Question
from shop.actors.transfers.files.sheets import SEPARATORS, Sheet
from shop.actors.transfers.files.table import Table
from shop.actors.transfers.files.workbooks import xlsx_sheets
from shop.errors import Refused
from shop.texts import Text


def check_file(path: Path) -> None:
    archives.check_name(path.name)
    if not path.is_file():
        raise Refused(Text('There is no file "{}" there.', path.name))
    if path.stat().st_size > archives.MAX_UPLOAD:
        raise Refused(archives.TOO_LARGE)


@contextmanager
def open_table(
    path: Path,
    columns: Columns,
    answers: Answers,
    scratch: Path | None = None,
    layouts: Sequence[Layout] = (),
) -> Iterator[Table]:
    """What has to be extracted goes in a folder under `scratch`, for the length of the block."""
    check_file(path)
    answers = answers.checked()
    _, file_format, archive = archives.split_name(path.name)
    budget = archives.Budget()
    with TemporaryDirectory(prefix="extracted-", dir=scratch) as folder:
        if archive:
            path, file_format = archives.extract(path, archive, Path(folder), budget)
        file = _File(path, file_format, budget)
        table, questions = _with_a_layout(file, columns, answers, layouts) or file.read(
            columns, answers
        )
        if questions:
            raise OpenQuestions(questions, table.reading())
        yield table


class _File:
    def __init__(self, path: Path, file_format: str | None, budget: archives.Budget) -> None:
        self._path, self._format, self._budget = path, file_format, budget
        self.is_text = file_format not in ("xlsx", "xml") and path.stat().st_size > 0
        self._sheets = cache(self._find_sheets)

    @cached_property
    def detected(self) -> str:
        return encoding_of(self._path, None)

    def _encoding(self, answers: Answers) -> str:
        if not self.is_text:
            return ""
        return encoding_of(self._path, answers.encoding) if answers.encoding else self.detected

    def sheets(self, answers: Answers) -> list[Sheet]:
        return self._sheets(self._encoding(answers), answers.separator if self.is_text else None)

    def _find_sheets(self, encoding: str, separator: str | None) -> list[Sheet]:
        path = self._path
        if not path.stat().st_size:
            return []
        if self._format == "xlsx":
            return xlsx_sheets(path, self._budget)
        if self._format == "xml":
            return document_sheets(partial(xml_records, path))
        if self._format == "json":
            return document_sheets(partial(json_records, path, encoding))
        return csv_sheets(path, encoding, separator)

    def read(self, columns: Columns, answers: Answers) -> tuple[Table, list[Question]]:
        header, about_its_shape = find_header(self.sheets(answers), columns, answers)
        table, about_its_text = Table(header, columns, answers), []
        if self.is_text and not answers.encoding:
            table.first_notices = encoding_notices(self._path, self.detected)
            about_its_text = encoding_questions(self.detected, table.texts_to_store())
        return table, [*about_its_text, *about_its_shape, *doubts(table, columns)]


def _with_a_layout(
    file: _File, columns: Columns, answers: Answers, layouts: Sequence[Layout]
) -> tuple[Table, list[Question]] | None:
    if (found := _find_layout(file, answers, layouts)) is None:
        return None
    layout, saved = found
    table, questions = file.read(columns, answers.over(saved))
    if not answers.decimal and proves_another_decimal_mark(table, columns):
        table, questions = file.read(columns, answers.over(replace(saved, decimal=None)))
    table.layout = layout
    return table, [*questions, *new_doubts(table, columns, layout, answers)]


def _find_layout(
    file: _File, answers: Answers, layouts: Sequence[Layout]
) -> tuple[Layout, Answers] | None:
    """With its answers as they hold for this file, whose header may be in another row."""
    if not layouts or answers.header_row == 0:
        return None
    is_legacy = file.is_text and not answers.encoding and not is_unicode(file.detected)
    ways: dict[tuple[str | None, str | None], dict[str, Layout]] = {}
    for each in layouts:
        separator = None if each.answers.separator in SEPARATORS else each.answers.separator
        ways.setdefault((each.answers.encoding if is_legacy else None, separator), {})[
            each.signature
        ] = each
    for (encoding, separator), by_signature in ways.items():
        for sheet in file.sheets(answers.over(Answers(encoding=encoding, separator=separator))):
            for number, cells in top_rows(sheet):
                if layout := by_signature.get(signature_of(cells)):
                    place = {
                        "separator": sheet.separator,
                        "header_row": None if sheet.is_document else number,
                    }
                    return layout, replace(layout.answers, encoding=encoding, **place)  # type: ignore[arg-type]
    return None


def texts_in_file(path: Path) -> Iterator[str]:
    """For a search: its lines or, of a workbook, its cells."""
    _, file_format, archive = archives.split_name(path.name)
    budget = archives.Budget()
    with TemporaryDirectory(prefix="extracted-", dir=path.parent) as folder:
        if archive:
            path, file_format = archives.extract(path, archive, Path(folder), budget)
        if file_format == "xlsx":
            for sheet in xlsx_sheets(path, budget):
                yield from (str(cell) for _, cells in sheet.rows() for cell in cells)
        else:
            with path.open(encoding="utf-8", errors="replace") as lines:
                yield from (line.replace("\0", "") for line in lines)
