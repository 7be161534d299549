"""Refusing a table whose headers leave something open, with the way to settle it."""

import re
from collections.abc import Iterator, Sequence

from shop.actors.transfers.files.currencies import currencies_in, is_code
from shop.actors.transfers.files.headers import Columns, UnmatchedColumns, header_key, listing
from shop.actors.transfers.files.table import Table, cell_at, has_content
from shop.errors import Refused
from shop.texts import Text

_SCALE = re.compile(r"(?:minorunits?|divisor)$")
_UNIT = re.compile(
    r"(?i)(?<![a-z])(?:doz|dozen|douzaine|kg|lb|box|boxe|case|carton|pack|pallet|thousand)s?(?![a-z])"
)


def refuse_if_in_doubt(table: Table, columns: Columns) -> None:
    for doubt in _doubts(table, columns):
        raise UnmatchedColumns(doubt, table.headers, table.guesses())


def _doubts(table: Table, columns: Columns) -> Iterator[str]:
    headers, chosen = table.headers, table.chosen
    if missing := columns.missing(table.positions, chosen):
        name, names = missing[0][0], " / ".join(missing[0])
        if typed := next(filter(None, map(chosen.get, missing[0])), None):
            yield Text(
                'No header is "{}", for the column {}. They are: {}.',
                typed,
                names,
                listing(headers),
            )
        yield (
            Text(
                'The file has no column "{}". Its headers are: {}. Rename one, or say which it '
                'is with --column {}="HEADER".',
                names,
                listing(headers),
                name,
            )
        )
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
    for name in table.positions.keys() & columns.own_ids.keys() - chosen.keys():
        ours = sum(key in map(header_key, columns.own_ids[name]) for key in keys)
        if len(keys) - ours >= len(table.positions) + ours:
            first = next((group[0] for group in columns.required if name in group), name)
            header = headers[table.positions[name]]
            yield (
                Text(
                    'Most of this file\'s columns are not ours, so its "{}" may be another '
                    'system\'s. Name the column of references with --column {}="HEADER", or '
                    'confirm it with --column {}="{}".',
                    header,
                    first,
                    name,
                    header,
                )
            )
    for name, places in table.header.places.items():
        if len(places.rivals) > 1 and _disagree(table, places.rivals):
            yield (
                Text(
                    'The headers {} could each be the column "{}". Remove one, or choose with '
                    '--column {}="HEADER".',
                    listing((headers[i] for i in places.rivals), 5),
                    name,
                    name,
                )
            )
    yield from _unread_qualifiers(table, columns)


def _unread_qualifiers(table: Table, columns: Columns) -> Iterator[str]:
    """A currency, a unit or a scale that is stated where we do not read one."""
    headers = table.headers
    for index in table.unused if table.positions.keys() & columns.money else ():
        if _SCALE.search(header_key(headers[index])):
            raise Refused(
                Text(
                    'The header "{}" gives the prices a scale, as for cents. Write them in whole '
                    "units, and remove it.",
                    headers[index],
                )
            )
    for name in columns.qualifiers.keys() - table.chosen.keys():
        spoken_of = [each for each in columns.qualifiers[name] if each in table.positions]
        is_money = any(each in columns.money for each in spoken_of)
        for header in (headers[table.positions[each]] for each in spoken_of):
            if not is_money and _UNIT.search(header):
                yield (
                    Text(
                        'The header "{}" names a unit. Convert the quantities or, if the '
                        "shop counts in that unit too, add --column {}=-.",
                        header,
                        name,
                    )
                )
            for index in table.unused if is_money and name not in table.positions else ():
                is_near = name in header_key(headers[index]) or headers[index].startswith(
                    f"{header}/"
                )
                if is_near and any(is_code(str(cell_at(each, index))) for _, each in table.rows()):
                    yield (
                        Text(
                            'The header "{}" may give the currency of the prices. '
                            'Choose it with --column {}="HEADER", or add --column {}=-.',
                            headers[index],
                            name,
                            name,
                        )
                    )


def _disagree(table: Table, rivals: Sequence[int]) -> bool:
    if len({currencies_in(table.headers[index]) for index in rivals}) > 1:
        return True
    for _, cells in table.raw_rows():
        values = [cell_at(cells, index) for index in rivals]
        if len({str(each).strip().lower() for each in values if has_content([each])}) > 1:
            return True
    return False
