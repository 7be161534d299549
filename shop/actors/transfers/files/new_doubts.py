"""Whether a layout's answers still hold. It keeps what the file showed when they were given."""

from collections.abc import Iterator
from itertools import islice

from shop.actors.transfers.files.headers import LEFT_OUT, Columns, listing
from shop.actors.transfers.files.questions import Answers, Layout, Question
from shop.actors.transfers.files.sheets import cell_at
from shop.actors.transfers.files.stated import (
    Stated,
    settles_the_currency,
    stated_in,
    which_currency,
)
from shop.actors.transfers.files.table import Table
from shop.texts import Text

_MOST_UNITS = 100


def evidence_in(table: Table, columns: Columns) -> list[str]:
    """All that the table's answers have overruled."""
    units = (f"{name} {unit}" for name, found in _units(table, columns) for unit in found)
    return sorted({*map(_as_evidence, _currencies(table, columns)), *units})


def new_doubts(
    table: Table, columns: Columns, layout: Layout, given: Answers
) -> Iterator[Question]:
    """`given` are the answers that came with this file, and so have seen all of it."""
    if not settles_the_currency(given, columns) and (
        new := [e for e in _currencies(table, columns) if _as_evidence(e) not in layout.stated]
    ):
        yield which_currency(new, table.answers.currency or columns.home_currency)
    for name, found in _units(table, columns):
        units = [each for each in found if f"{name} {each}" not in layout.stated]
        if units and name not in given.columns:
            text = Text(
                "The file has units that it did not have before: {}. Convert the quantities or, "
                "if the shop counts in those too, add --column {}=-.",
                listing(units, 5),
                name,
            )
            yield Question(f"column-{name}", text)


def proves_another_decimal_mark(table: Table, columns: Columns) -> bool:
    mark = table.answers.decimal
    indexes = (index for name, index in table.positions.items() if name in columns.numbers)
    return bool(mark) and any(table.decimal_mark(each) not in (None, mark) for each in indexes)


def _currencies(table: Table, columns: Columns) -> list[Stated]:
    answers = table.answers
    if not settles_the_currency(answers, columns):
        return []
    meant = answers.currency or columns.home_currency
    return [each for each in stated_in(table, columns) if meant not in each.codes]


def _as_evidence(stated: Stated) -> str:
    return " ".join([stated.place, *sorted(stated.codes)])


def _units(table: Table, columns: Columns) -> Iterator[tuple[str, list[str]]]:
    """The values of each column of units that is left out."""
    for name in columns.qualifiers.keys() - columns.currency_columns:
        if table.chosen.get(name) == LEFT_OUT and (
            places := columns.match(table.header.typed, {}).get(name)
        ):
            cells = (cell_at(cells, places.sources[0]) for _, cells in table.raw_rows())
            found = dict.fromkeys(str(each).strip().lower()[:20] for each in cells)
            yield name, list(islice(filter(None, found), _MOST_UNITS))
