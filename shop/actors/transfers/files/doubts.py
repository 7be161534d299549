"""Refusing a table whose headers leave something open, with the way to settle it."""

from collections.abc import Iterator, Sequence

from shop.actors.transfers.files.currencies import currencies_in
from shop.actors.transfers.files.headers import Columns, UnmatchedColumns, header_key, listing
from shop.actors.transfers.files.table import Table, cell_at, has_content


def refuse_if_in_doubt(table: Table, columns: Columns) -> None:
    for doubt in _doubts(table, columns):
        guesses = {name: table.headers[index] for name, index in table.positions.items()}
        sure = {name: text for name, text in guesses.items() if name not in columns.own_ids}
        raise UnmatchedColumns(doubt, table.headers, sure)


def _doubts(table: Table, columns: Columns) -> Iterator[str]:
    headers, chosen = table.headers, table.chosen
    if missing := columns.missing(table.positions, chosen):
        name, names = missing[0][0], " / ".join(missing[0])
        if typed := next(filter(None, map(chosen.get, missing[0])), None):
            yield f'No header is "{typed}", for the column {names}. They are: {listing(headers)}.'
        yield (
            f'The file has no column "{names}". Its headers are: {listing(headers)}. '
            f'Rename one, or say which it is with --column {name}="HEADER".'
        )
    has_named_the_key = any(name in chosen for group in columns.required[:1] for name in group)
    keys = {header_key(headers[index]) for index in table.unused}
    for kind, signs in columns.other_kinds.items():
        found = [sign for sign in signs if header_key(sign) in keys]
        if len(found) > 1 and not has_named_the_key:
            yield (
                f"The file seems to hold {kind}, as it has the columns {listing(found)}. "
                "If it is the right file, remove them."
            )
    for name in table.positions.keys() & columns.own_ids - chosen.keys():
        if len(table.unused) >= len(table.positions):
            first = next((group[0] for group in columns.required if name in group), name)
            header = headers[table.positions[name]]
            yield (
                f'Most of this file\'s columns are not ours, so its "{header}" may be another '
                f'system\'s. Name the column of references with --column {first}="HEADER", or '
                f'confirm it with --column {name}="{header}".'
            )
    for name, places in table.header.places.items():
        if len(places.rivals) > 1 and _disagree(table, places.rivals):
            yield (
                f"The headers {listing((headers[i] for i in places.rivals), 5)} could each be the "
                f'column "{name}". Remove one, or choose with --column {name}="HEADER".'
            )


def _disagree(table: Table, rivals: Sequence[int]) -> bool:
    if len({currencies_in(table.headers[index]) for index in rivals}) > 1:
        return True
    for _, cells in table.raw_rows():
        values = [cell_at(cells, index) for index in rivals]
        if len({str(each).strip().lower() for each in values if has_content([each])}) > 1:
            return True
    return False
