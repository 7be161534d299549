"""A currency that a file states where we do not read one, whatever its language."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from shop.actors.transfers.files.currencies import CODES_THAT_ARE_WORDS, is_code
from shop.actors.transfers.files.headers import LEFT_OUT, Columns, header_key
from shop.actors.transfers.files.questions import Answers, Question
from shop.actors.transfers.files.sheets import cell_at, has_content
from shop.actors.transfers.files.table import Table
from shop.actors.transfers.files.world_currencies import codes_with_the_sign, mentions_in
from shop.texts import Text

_FIRST_ROWS, _LAST_ROWS = 200, 5


class Stated(NamedTuple):
    # The currencies that the mention may stand for.
    codes: frozenset[str]
    text: str
    # The same from one night's file to the next, though a title's words change.
    place: str


def currency_questions(table: Table, columns: Columns) -> Iterator[Question]:
    prices = [name for name in columns.money if name in table.positions]
    lacks_one = any(group[0] in columns.money for group in columns.missing(table.positions, {}))
    if not (prices or lacks_one) or settles_the_currency(table.answers, columns):
        return
    home = {columns.home_currency} if columns.home_currency else set()
    ours = (prices and table.currencies_of_header(prices[0])) or home
    # An import that names no currency of its own is asked only about a column of codes.
    stated = stated_in(table, columns) if ours else _in_columns(table)
    others = [each for each in stated if not each.codes & ours]
    if others and not has_a_currency_for_each_price(table, columns):
        yield which_currency(others, min(ours, default=None))


def which_currency(stated: Sequence[Stated], ours: str | None) -> Question:
    codes = sorted({code for each in stated for code in each.codes})[:12]
    text = Text(
        "The file states another currency: {}. Which one are its prices in?",
        "; ".join(list(dict.fromkeys(each.text for each in stated))[:3]),
    )
    return Question("currency", text, [(e, "") for e in dict.fromkeys([*codes, ours]) if e])


def settles_the_currency(answers: Answers, columns: Columns) -> bool:
    """They name one, or say that the file's column of currencies does not count."""
    chosen = map(answers.columns.get, columns.currency_columns)
    return bool(answers.currency) or LEFT_OUT in chosen


def has_a_currency_for_each_price(table: Table, columns: Columns) -> bool:
    currencies, prices = (
        [index for name, index in table.positions.items() if name in names]
        for names in (columns.currency_columns, columns.money)
    )
    return bool(currencies) and all(
        has_content([cell_at(cells, index) for index in currencies])
        for _, cells in table.rows()
        if has_content([cell_at(cells, index) for index in prices])
    )


def stated_in(table: Table, columns: Columns) -> Iterator[Stated]:
    header = table.header
    prices = [index for name, index in table.positions.items() if name in columns.money]
    shown = [each for index in prices for each in sorted(header.sheet.formats(index))]
    # Loading every currency's names takes a moment, which our own word for a price is spared.
    plain = {key for name in columns.money for key in columns.keys_of(name)}
    typed = (header.typed[index] for index in prices)
    near = [
        each for each in typed if header_key(each) not in plain or not each.isascii() or "$" in each
    ]
    near += [f"({each})" for each in shown]
    yield from _in_texts([*header.titles, *_footers(table)], "title", is_near=True)
    yield from _in_texts(near, "price", is_near=True)
    if not header.sheet.is_document:
        yield from _in_texts([header.sheet.name], "sheet", is_near=False)
    # Beside `Price (EUR)`, a `Price (USD)` is simply another price.
    if not any(mentions_in(text, is_near=True) for text in near):
        yield from _in_texts([header.typed[i] for i in table.unused], "header", is_near=False)
    yield from _in_columns(table)


def _in_texts(texts: Sequence[str], place: str, is_near: bool) -> Iterator[Stated]:
    for text in texts:
        yield from (Stated(codes, f'"{text[:80]}"', place) for codes in mentions_in(text, is_near))


def _footers(table: Table) -> Iterator[str]:
    """The last rows that hold one sentence, and nothing else."""
    is_flat = not table.header.sheet.is_document
    for _, cells in deque(table.raw_rows(), _LAST_ROWS) if is_flat else ():
        filled = [str(each).strip() for each in cells if has_content([each])]
        if len(filled) == 1 and " " in filled[0]:
            yield filled[0]


def _in_columns(table: Table) -> Iterator[Stated]:
    first_rows = [cells for _, cells in islice(table.raw_rows(), _FIRST_ROWS)]
    candidates = [
        index
        for index in table.unused
        if _holds_currencies(Counter(str(cell_at(cells, index)).strip() for cells in first_rows))
    ]
    found: dict[tuple[int, str], None] = {}
    for _, cells in table.raw_rows() if candidates else ():
        for index in candidates:
            if len(text := str(cell_at(cells, index)).strip()) <= 4:
                found[index, text] = None
    for index, text in found:
        header = table.headers[index]
        is_a_word = (
            text.lower() in CODES_THAT_ARE_WORDS
            and text.upper() != "TRY"
            and "currency" not in header_key(header)
        )
        if (codes := _codes_in(text)) and not is_a_word:
            yield Stated(codes, f'"{header[:60]}": {text}', f"column {header_key(header)}")


def _holds_currencies(cells: Counter[str]) -> bool:
    """Most of its filled cells do. A dash is an empty one."""
    filled = {cell: count for cell, count in cells.items() if cell.strip("-–— ")}
    return 2 * sum(count for cell, count in filled.items() if _codes_in(cell)) > sum(
        filled.values()
    )


def _codes_in(cell: str) -> frozenset[str]:
    if len(cell) == 3 and is_code(cell.upper()):
        return frozenset([cell.upper()])
    if len(cell) > 4:
        return frozenset()
    if "$" in cell or not cell.isascii():
        return frozenset().union(*mentions_in(cell, is_near=True))
    # A letter alone, such as R, may be a size.
    is_a_word = len(word := cell.rstrip(".")) > 1 and word.isalpha()
    return codes_with_the_sign(word) if is_a_word else frozenset()
