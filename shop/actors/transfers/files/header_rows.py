"""Which row of which sheet is the header: the one with the wanted names, or else by the shape."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from shop.actors.transfers.files.cells import readings_of
from shop.actors.transfers.files.currencies import announced_in, currencies_in
from shop.actors.transfers.files.headers import Columns, Places, header_key, listing
from shop.actors.transfers.files.questions import Answers, Question
from shop.actors.transfers.files.sheets import (
    SEPARATORS,
    Rows,
    Sheet,
    cell_at,
    column_name,
    has_content,
)
from shop.errors import Refused
from shop.texts import Text

# What a file of refused rows has before the original cells.
REFUSAL_HEADERS = ["row", "reason"]
_HEADER_WITHIN = 50
_SHAPE_WITHIN = 250
_MOST_COLUMNS = 16384


class Header(NamedTuple):
    sheet: Sheet
    number: int
    # With the currency of a title, or of an answer, added to each price's.
    cells: list[str]
    places: dict[str, Places]
    typed: list[str]
    # The rows above it, as text.
    titles: list[str]

    def is_path(self, index: int) -> bool:
        return self.sheet.is_document and "/" in self.cells[index]


def signature_of(headers: Sequence[Any]) -> str:
    keys = sorted(filter(None, (header_key(str(each)) for each in headers)))
    return hashlib.sha256(ascii(keys).encode()).hexdigest()


def _filled(sheet: Sheet) -> Rows:
    return (each for each in sheet.rows() if has_content(each[1]))


def top_rows(sheet: Sheet) -> list[tuple[int, Sequence[Any]]]:
    """Those that may be its header. Read with the wrong separator, a good file looks broken."""
    rows: list[tuple[int, Sequence[Any]]] = []
    with suppress(Refused):
        rows.extend(islice(_filled(sheet), 1 if sheet.is_document else _HEADER_WITHIN))
    return rows


def find_header(
    sheets: list[Sheet], columns: Columns, answers: Answers
) -> tuple[Header, list[Question]]:
    def is_complete(header: Header) -> bool:
        return not columns.missing(header.places, answers.columns)

    candidates: list[list[Header]] = []
    fault = None
    for sheet in sheets:
        try:
            found = []
            for header in _possible_headers(sheet, columns, answers):
                found.append(header)
                if is_complete(header):
                    found = [header]
                    break
            candidates += [found] if found else []
        except Refused as error:
            fault = fault or error
    complete = [found for found in candidates if is_complete(found[0])]
    if fault and not complete and (fault.field or not candidates):
        raise fault
    if not candidates and answers.header_row:
        raise Refused(Text("Row {} is empty, so it is no header.", answers.header_row)).about(
            "header_row"
        )
    if not candidates:
        raise Refused("The file is empty, or holds no table.")
    if sheets[0].is_document or (complete and not sheets[0].separator):
        return _best_table(
            [found[0] for found in complete or candidates], columns, bool(complete), answers
        )
    return _by_shape(complete or candidates, bool(complete), answers)


def _best_table(
    headers: list[Header], columns: Columns, are_complete: bool, answers: Answers
) -> tuple[Header, list[Question]]:
    def borrowed(header: Header) -> int:
        """Of a document's nested records, the best has most of what is required in itself."""
        required = (header.places.get(name) for group in columns.required for name in group)
        return are_complete * sum(
            all(map(header.is_path, each.sources)) for each in required if each
        )

    best = max(
        headers, key=lambda each: (-borrowed(each), len(each.places), sum(map(bool, each.cells)))
    )
    equals = [each.sheet.name for each in headers if borrowed(each) == borrowed(best)]
    if are_complete and best.sheet.name and len(equals) > 1:
        raise Refused(
            Text(
                "The file holds several tables with these columns ({}). Keep one of them, or "
                "merge them.",
                ", ".join(equals[:5]),
            )
        )
    return best, _unless_it_is_data(best, answers)


def _by_shape(
    candidates: list[list[Header]], are_complete: bool, answers: Answers
) -> tuple[Header, list[Question]]:
    first = candidates[0][0]
    if are_complete and first.number and all(found[0].typed == first.typed for found in candidates):
        return first, _unless_it_is_data(first, answers)
    shapes = [_Shape(found) for found in candidates]
    best = max(shapes, key=lambda each: each.fit)
    header, is_clear = best.header()
    questions = []
    rivals = [each for each in shapes if each.fit == best.fit and each.regular_rows]
    if header.sheet.separator and len(rivals) > 1:
        choices = [
            (SEPARATORS[each.sheet.separator or ""], listing(each.header()[0].typed, 5))
            for each in rivals
        ]
        questions.append(Question("separator", "Which sign separates the cells?", choices))
    if answers.header_row is None and not (is_clear or are_complete):
        questions.append(_which_row(header.sheet))
    return header, questions


class _Shape:
    """A table is many rows of one width, whose first row names what the others hold."""

    def __init__(self, candidates: list[Header]) -> None:
        self._candidates, self.sheet = candidates, candidates[0].sheet
        self._rows: list[Sequence[Any]] = []
        with suppress(Refused):
            self._rows.extend(cells for _, cells in islice(_filled(self.sheet), _SHAPE_WITHIN))
        widths = Counter(len(cells) for cells in self._rows if len(cells) > 1)
        regular = max(widths.values(), default=0)
        self.regular_rows = regular if regular > 1 or len(self._rows) == 1 else 0
        self.fit = (max(len(each.places) for each in candidates), self.regular_rows)

    def header(self) -> tuple[Header, bool]:
        """And whether it clearly is one."""
        filled = Counter(
            i for cells in self._rows for i, cell in enumerate(cells) if has_content([cell])
        )
        usual = [index for index, count in filled.items() if count > max(filled.values()) / 2]
        spanning = [
            each
            for each in self._candidates
            if all(cell_at(each.typed, i) for i in usual) or len(each.places) > 1
        ]
        worded = []
        for each in spanning:
            if any(map(_is_data, each.typed)) and not each.places:
                break
            worded.append(each)
        if not worded:
            return (spanning or self._candidates)[0], False
        best = max(worded, key=lambda each: len(each.places))
        return best, sum(len(each.places) == len(best.places) for each in worded) == 1


def _is_data(cell: str) -> bool:
    return bool(readings_of(cell)) or "@" in cell[1:]


def _unless_it_is_data(header: Header, answers: Answers) -> list[Question]:
    """Asked for a header, someone may choose a value of the first row, which is then lost."""
    chosen = (
        header.typed[each.sources[0]]
        for name, each in header.places.items()
        if name in answers.columns
    )
    is_open = answers.header_row is None and not header.sheet.is_document
    return [_which_row(header.sheet)] if is_open and any(map(_is_data, chosen)) else []


def _which_row(sheet: Sheet) -> Question:
    choices = [(str(number), listing(map(str, cells), 5)) for number, cells in top_rows(sheet)[:5]]
    no_header = ("0", Text("None. The columns are called A, B, C and so on."))
    return Question("header_row", "Which row is the header?", [*choices, no_header])


def _rows_to_try(sheet: Sheet, header_row: int | None) -> Rows:
    if sheet.is_document:
        return islice(_filled(sheet), 1)
    if header_row == 0:
        width = max((len(cells) for _, cells in top_rows(sheet)), default=0)
        return iter([(0, list(map(column_name, range(width))))] * bool(width))
    return islice(_filled(sheet), min(header_row or _HEADER_WITHIN, 10_000))


def _possible_headers(sheet: Sheet, columns: Columns, answers: Answers) -> Iterator[Header]:
    within, currency = sheet.name if sheet.is_document else "", ""
    titles: list[str] = []
    for number, row in _rows_to_try(sheet, answers.header_row):
        if len(row) > _MOST_COLUMNS:
            raise Refused(Text("Row {} has more than {} cells.", number, f"{_MOST_COLUMNS:,}"))
        typed = [str(cell).strip() for cell in row]
        if answers.header_row in (None, number) or sheet.is_document:
            cells = list(typed)
            is_needed = any(
                name in columns.spellings and name not in cells[2:] for name in cells[:2]
            )
            if cells[:2] == REFUSAL_HEADERS and not is_needed:
                cells[:2] = "", ""
            places = columns.match(cells, answers.columns, within)
            # The currency goes to the headers, and so stays with a row that is refused.
            for index in (places[name].sources[0] for name in columns.money if name in places):
                if answers.currency or (currency and currencies_in(cells[index]) is None):
                    cells[index] += f" ({answers.currency or currency})"
            yield Header(sheet, number, cells, places, typed, list(titles))
        titles.append(" ".join(filter(None, typed))[:300])
        currency = announced_in(titles[-1]) or currency
