"""A currency that a file states where we do not read one, whatever its language."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from shop.actors.transfers.files.currencies import CODES_THAT_ARE_WORDS, is_code
from shop.actors.transfers.files.headers import LEFT_OUT, Columns, header_key
from shop.actors.transfers.files.questions import Answers, Question
from shop.actors.transfers.files.sheets import cell_at
from shop.actors.transfers.files.table import Table
from shop.actors.transfers.files.world_currencies import mentions_in
from shop.texts import Text

_FIRST_ROWS = 200
# The currencies that one mention may stand for, and the text that has it.
Stated = tuple[frozenset[str], str]


def currency_questions(table: Table, columns: Columns) -> Iterator[Question]:
    prices = [name for name in columns.money if name in table.positions]
    has_a_column = _currency_columns(columns) & table.positions.keys()
    lacks_one = any(group[0] in columns.money for group in columns.missing(table.positions, {}))
    if not (prices or lacks_one) or has_a_column or speaks_of_currency(table.answers, columns):
        return
    home = {columns.home_currency} if columns.home_currency else set()
    ours = (prices and table.currencies_of_header(prices[0])) or home
    # An import that names no currency of its own is asked only about a column of codes.
    stated = _stated(table, columns) if ours else _in_columns(table)
    if others := [(codes, text) for codes, text in stated if not codes & ours]:
        codes = [*sorted({code for each, _ in others for code in each})[:12], *sorted(ours)[:1]]
        text = Text(
            "The file states another currency: {}. Which one are its prices in?",
            "; ".join(list(dict.fromkeys(text for _, text in others))[:3]),
        )
        yield Question("currency", text, [(code, "") for code in codes])


def stated_codes(table: Table, columns: Columns) -> list[str]:
    return sorted({code for codes, _ in _stated(table, columns) for code in codes})


def speaks_of_currency(answers: Answers, columns: Columns) -> bool:
    return bool(answers.currency or _currency_columns(columns) & answers.columns.keys())


def without_currency_answers(answers: Answers, columns: Columns) -> Answers:
    names = _currency_columns(columns)
    kept = {
        name: each
        for name, each in answers.columns.items()
        if name not in names or each != LEFT_OUT
    }
    return replace(answers, currency=None, columns=kept)


def _currency_columns(columns: Columns) -> set[str]:
    return {name for name, of in columns.qualifiers.items() if set(of) & set(columns.money)}


def _stated(table: Table, columns: Columns) -> Iterator[Stated]:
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
    for text in (*header.titles, *near):
        yield from ((codes, f'"{text[:80]}"') for codes in mentions_in(text, is_near=True))
    # Beside `Price (EUR)`, a `Price (USD)` is simply another price.
    if not any(mentions_in(text, is_near=True) for text in near):
        for text in (header.typed[index] for index in table.unused):
            yield from ((codes, f'"{text[:80]}"') for codes in mentions_in(text, is_near=False))
    yield from _in_columns(table)


def _in_columns(table: Table) -> Iterator[Stated]:
    first_rows = [cells for _, cells in islice(table.raw_rows(), _FIRST_ROWS)]
    candidates = [
        i
        for i in table.unused
        if (values := {str(cell_at(cells, i)).strip() for cells in first_rows} - {""})
        and all(map(_codes_in, values))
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
            yield codes, f'"{header[:60]}": {text}'


def _codes_in(cell: str) -> frozenset[str]:
    if len(cell) == 3 and is_code(cell.upper()) and not cell.istitle():
        return frozenset([cell.upper()])
    is_short = len(cell) <= 4 and not cell.replace(" ", "").isascii()
    return (
        frozenset().union(*mentions_in(cell, is_near=True))
        if is_short or cell == "$"
        else frozenset()
    )
