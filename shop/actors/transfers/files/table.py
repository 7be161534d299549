"""The rows under a header whose columns are known, and what was understood of them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

from shop.actors.transfers.files.cells import quoted, readings_of
from shop.actors.transfers.files.currencies import currencies_in, currency_words
from shop.actors.transfers.files.header_rows import Header, top_rows
from shop.actors.transfers.files.headers import Columns, listing
from shop.actors.transfers.files.questions import Answers, Layout, Reading
from shop.actors.transfers.files.sheets import BrokenRow, Rows, cell_at, has_content
from shop.actors.transfers.files.systems import system_of
from shop.errors import Refused
from shop.texts import Text

_END_OF_A_NUMBER = re.compile(r"\d{1,3}(?:\.\d\d)?")
_LIKE_A_PRICE = re.compile(r".*\d[.,]\d\d\D*")


class Table:
    def __init__(self, header: Header, columns: Columns, answers: Answers) -> None:
        self.header = header
        self.headers = header.cells
        self.positions = {name: places.sources[0] for name, places in header.places.items()}
        self.width = max((index + 1 for index, text in enumerate(self.headers) if text), default=0)
        used = {index for places in header.places.values() for index in places.sources}
        self.unused = [i for i, text in enumerate(self.headers) if text and i not in used]
        self.system = None if header.sheet.is_document else system_of(self.headers, self.raw_rows())
        height = header.sheet.height
        self.expected_rows = height and max(1, height - header.number)
        self.first_notices: list[str] = []
        # Of the last reading that was counted.
        self.skipped = self.short = self.long = 0
        self.answers, self.chosen = answers, answers.columns
        self.layout: Layout | None = None
        self.has_a_confirmed_id = any(name in self.chosen for name in columns.own_ids)
        self._columns = columns
        self._marks: dict[int, str | None] = {}

    def reading(self) -> Reading:
        header, typed = self.header, self.header.typed
        # An id is no guess until the user has vouched for it.
        doubted = set(self._columns.own_ids).difference(self.chosen)
        guesses = {name: typed[i] for name, i in self.positions.items() if name not in doubted}
        answers = self.answers
        if not header.sheet.is_document:
            answers = replace(answers, separator=header.sheet.separator, header_row=header.number)
        top = [
            (n, [quoted(each)[1:-1] for each in cells[:12]]) for n, cells in top_rows(header.sheet)
        ]
        return Reading(
            list(filter(None, typed)), guesses, answers, top[: len(header.titles) + 5][-10:]
        )

    def texts_to_store(self) -> Iterator[str]:
        """While a column is missing, any may be the one."""
        is_open = self._columns.missing(self.positions, self.chosen) or self._columns.stores_all
        for _, cells in self.raw_rows():
            yield from map(
                str, cells if is_open else (cell_at(cells, i) for i in self.positions.values())
            )

    def sample_of(self, index: int) -> str:
        cells = (cell_at(cells, index) for _, cells in islice(self.raw_rows(), 200))
        return ", ".join(islice(dict.fromkeys(quoted(each) for each in cells if each != ""), 3))

    def raw_rows(self) -> Rows:
        """Those below the header that hold anything."""
        first = self.header.number + 1
        for number, cells in self.header.sheet.rows():
            if number >= first and has_content(cells):
                yield number, cells

    def rows(self, counting: bool = False) -> Rows:
        """Each column's value is at its position, wherever the file had it."""
        mend = self.system.start() if self.system else None
        shared = [each.sources for each in self.header.places.values() if len(each.sources) > 1]
        first = min(self.positions.values(), default=0)
        like_a_header = self._spellings | {self.headers[first].lower()}
        for number, cells in self.raw_rows():
            probe = cells[first] if first < len(cells) else None
            if (
                type(probe) is str
                and probe.lower() in like_a_header
                and self._is_header(number, cells)
            ) or (mend and type(cells) is list and not mend(cells)):
                self.skipped += counting
                continue
            for sources in shared:
                if isinstance(cells, list) and sources[0] < len(cells):
                    values = (cell_at(cells, index) for index in sources)
                    cells[sources[0]] = next((each for each in values if has_content([each])), "")
            yield number, cells

    @cached_property
    def _spellings(self) -> set[str]:
        return {
            text.lower() for name, more in self._columns.spellings.items() for text in (name, *more)
        }

    def _is_header(self, number: int, cells: Sequence[Any]) -> bool:
        """As where two files were joined."""
        texts = [str(cell).strip() for cell in cells]
        if self.header.sheet.is_document or not self.header.number:
            return False
        if all(
            cell_at(texts, i).lower() == self.headers[i].lower() for i in self.positions.values()
        ):
            return True
        found = self._columns.match(texts, {})
        if len(found) < 2 or self._columns.missing(found, {}):
            return False
        raise Refused(
            Text("Row {} is a second header, with other columns. Split the file there.", number)
        )

    def currencies_of_header(self, name: str) -> frozenset[str] | None:
        return self._header_currencies[name]

    @cached_property
    def _header_currencies(self) -> dict[str, frozenset[str] | None]:
        return {name: currencies_in(self.headers[index]) for name, index in self.positions.items()}

    def flaw_in(self, cells: Sequence[Any]) -> str | None:
        """Why its cells may not be under their headers."""
        if type(cells) is BrokenRow:
            return (
                "The row has a quote that is not closed, or a stray one. "
                'Inside a quoted value, write a quote as "".'
            )
        if len(cells) >= self.width:
            return self._overflow_in(cells)
        if self._writes_last_empty_cells or self._has_slipped(cells):
            return Text(
                "The row has fewer cells ({}) than the header ({}), so its values may have "
                "slipped. Add a separator for each empty cell.",
                len(cells),
                self.width,
            )
        self.short += 1
        return None

    def _overflow_in(self, cells: Sequence[Any]) -> str | None:
        if not has_content(beyond := cells[self.width :]):
            return None
        # Under an empty header there may be a remark, but a few digits are the end of a number.
        if has_content(cells[len(self.headers) :]) or _END_OF_A_NUMBER.fullmatch(str(beyond[0])):
            return Text(
                "The row has more cells ({}) than the header ({}). Put quotes around any value "
                "that holds the separator.",
                len(cells),
                self.width,
            )
        self.long += 1
        return None

    @cached_property
    def _writes_last_empty_cells(self) -> bool:
        last = self.width - 1
        return any(len(cells) > last and cells[last] == "" for _, cells in self.raw_rows())

    def _has_slipped(self, cells: Sequence[Any]) -> bool:
        """It lacks its price, and ends with what looks like one."""
        prices = [index for name, index in self.positions.items() if name in self._columns.money]
        lacks_one = any(index >= len(cells) for index in prices) and len(cells) - 1 not in prices
        return lacks_one and bool(
            _LIKE_A_PRICE.fullmatch(cells[-1][-30:]) and readings_of(cells[-1])
        )

    def decimal_mark(self, index: int) -> str | None:
        """The one mark that the column's other cells prove."""
        if index not in self._marks:
            proven: set[str] = set()
            for _, cells in self.rows():
                cell = cell_at(cells, index)
                if (
                    type(cell) is str
                    and not cell.isdigit()
                    and len(marks := readings_of(cell)) == 1
                ):
                    proven.update(marks)
            self._marks[index] = proven.pop() if len(proven) == 1 else None
        return self._marks[index]

    def notices(self) -> Iterator[str]:
        yield from self.first_notices
        if self.header.titles:
            yield Text(
                "Rows above the header, which were not imported: {}.", len(self.header.titles)
            )
        pairs = (
            f"{name} ← {listing(self.headers[index] for index in places.sources)}"
            for name, places in self.header.places.items()
        )
        yield Text("Columns that were read: {}.", "; ".join(pairs))
        if self.unused:
            yield Text(
                "Columns that were ignored: {}.", listing(self.headers[i] for i in self.unused)
            )
        if self.system and self.system.name:
            yield Text("The file was read as an export of {}.", self.system.name)
        if self.skipped:
            yield Text(
                "Rows that hold nothing for this import, and were skipped: {}.", self.skipped
            )
        if self.long:
            yield Text("Rows with cells under no header, which were ignored: {}.", self.long)
        if self.short:
            yield Text(
                "Rows that end early, and whose last cells were taken as empty: {}.", self.short
            )

    def as_flat_file(self) -> tuple[list[str], Callable[[Sequence[Any]], Sequence[Any]]]:
        """Headers under which a row imports again, and how to get its cells for them."""
        headers, is_path = list(self.headers), self.header.is_path
        for name, index in self.positions.items():
            if name in self.chosen or is_path(index):
                currency = name in self._columns.money and currency_words(headers[index])
                headers[index] = f"{name} ({currency})" if currency else name
        # One that was passed over would claim its column again.
        for places in self._columns.match(headers, {}).values():
            for index in set(places.sources).intersection(self.unused):
                headers[index] += " (ignored)"
        if not self.header.sheet.is_document:
            start = 2 if headers[:2] == ["", ""] else 0
            return headers[start:], lambda cells: cells[start:]
        kept = sorted({*self.positions.values(), *(i for i in self.unused if not is_path(i))})
        return [headers[i] for i in kept], lambda cells: [cells[i] for i in kept]
