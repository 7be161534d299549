"""The questions that a table's headers and cells give cause for."""

import re
from collections.abc import Iterator, Sequence

from shop.actors.transfers.files.currencies import currencies_in
from shop.actors.transfers.files.headers import LEFT_OUT, Columns, header_key, listing
from shop.actors.transfers.files.questions import Question
from shop.actors.transfers.files.sheets import cell_at, has_content
from shop.actors.transfers.files.stated import currency_questions
from shop.actors.transfers.files.table import Table
from shop.errors import Refused
from shop.texts import Text

_SCALE = re.compile(r"(?:minorunits?|divisor)$")
_UNIT = re.compile(
    r"(?i)(?<![a-z])(?:doz|dozen|douzaine|kg|lb|box|boxe|case|carton|pack|pallet|thousand)s?(?![a-z])"
)


def doubts(table: Table, columns: Columns) -> Iterator[Question]:
    headers, chosen = table.headers, table.chosen
    _refuse_other_kinds(table, columns)
    for group in columns.missing(table.positions, chosen):
        name, names = group[0], " / ".join(group)
        if typed := next(filter(None, map(chosen.get, group)), "").strip(LEFT_OUT):
            text = Text(
                'No header is "{}", for the column {}. They are: {}.',
                typed,
                names,
                listing(headers),
            )
        else:
            text = Text(
                'The file has no column "{}". Its headers are: {}. Rename one, or say which it '
                'is with --column {}="HEADER".',
                names,
                listing(headers),
                name,
            )
        yield Question(f"column-{name}", text)
    is_our_export = columns.own_headers and set(columns.own_headers) <= set(headers)
    for name in (
        () if is_our_export else table.positions.keys() & set(columns.own_ids) - chosen.keys()
    ):
        first = next((group[0] for group in columns.required if name in group), name)
        header = headers[table.positions[name]]
        text = Text(
            'Only "{}" says what a row is about ({}), and it may be another system\'s. Name the '
            'column of references with --column {}="HEADER", or confirm it with --column {}="{}".',
            *(header, table.sample_of(table.positions[name]), first, name, header),
        )
        yield Question(f"column-{name}", text)
    for name, places in table.header.places.items():
        if len(places.rivals) > 1 and _disagree(table, places.rivals):
            text = Text(
                'The headers {} could each be the column "{}". Remove one, or choose with '
                '--column {}="HEADER".',
                *(listing((headers[i] for i in places.rivals), 5), name, name),
            )
            yield Question(f"column-{name}", text)
    yield from _unread_units(table, columns)
    yield from currency_questions(table, columns)


def _refuse_other_kinds(table: Table, columns: Columns) -> None:
    headers, chosen = table.headers, table.chosen
    has_named_the_key = any(name in chosen for group in columns.required[:1] for name in group)
    keys = [header_key(headers[i]) for i in table.unused if not table.header.is_path(i)]
    for kind, signs in columns.other_kinds.items():
        found = [sign for sign in signs if header_key(sign) in keys]
        if len(found) > 1 and not has_named_the_key:
            raise Refused(
                Text(
                    "The file seems to hold {}, as it has the columns {}. If it is the right file, "
                    "remove them.",
                    Text(kind),
                    listing(found),
                )
            )
    for index in table.unused if table.positions.keys() & columns.money else ():
        if _SCALE.search(header_key(headers[index])):
            raise Refused(
                Text(
                    'The header "{}" gives the prices a scale, as for cents. Write them in whole '
                    "units, and remove it.",
                    headers[index],
                )
            )


def _unread_units(table: Table, columns: Columns) -> Iterator[Question]:
    for name in columns.qualifiers.keys() - table.chosen.keys():
        for each in table.positions.keys() & set(columns.qualifiers[name]) - set(columns.money):
            if _UNIT.search(header := table.headers[table.positions[each]]):
                text = Text(
                    'The header "{}" names a unit. Convert the quantities or, if the '
                    "shop counts in that unit too, add --column {}=-.",
                    header,
                    name,
                )
                yield Question(f"column-{name}", text)


def _disagree(table: Table, rivals: Sequence[int]) -> bool:
    if len({currencies_in(table.header.typed[index]) for index in rivals}) > 1:
        return True
    for _, cells in table.raw_rows():
        values = [cell_at(cells, index) for index in rivals]
        if len({str(each).strip().lower() for each in values if has_content([each])}) > 1:
            return True
    return False
