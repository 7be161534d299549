"""From a table's cells to rows of the values that an import's schema asks for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

from marshmallow import EXCLUDE, ValidationError, fields, missing

from shop.actors.transfers.files import cells as reading
from shop.actors.transfers.files.cells import CellError
from shop.actors.transfers.files.currencies import currencies_in, currency_words
from shop.actors.transfers.files.sheets import BrokenRow, Rows
from shop.actors.transfers.files.table import Table
from shop.actors.transfers.files.writing import cell_text
from shop.actors.transfers.kinds import ImportKind, Row
from shop.texts import Text, joined

BATCH = 2000


class _Refusal(NamedTuple):
    reason: str


class RowLoader:
    def __init__(self, kind: ImportKind, table: Table, decimal: str | None) -> None:
        self._schema = schema = kind.schema
        self._table = table
        self._decimal = decimal
        self._required = {name for group in kind.columns.required for name in group}
        # Without hooks a schema is only its fields, and asking those is five times faster.
        self._by_field = not any(schema._hooks.values()) and not any(
            field.data_key or field.attribute or field.load_default is not missing
            for field in schema.load_fields.values()
        )

    @cached_property
    def number_columns(self) -> dict[int, Callable[[Any], Any]]:
        declared = self._schema.load_fields
        return {
            index: self._converter(name, declared[name])
            for name, index in self._table.positions.items()
            if isinstance(declared[name], fields.Number)
        }

    def as_meant(self, cells: Sequence[Any]) -> list[Any]:
        """With each number read, since a few rows alone may no longer show their decimal mark."""
        meant = list(cells)
        for index, convert in self.number_columns.items():
            with suppress(CellError, IndexError):
                number, sign = convert(cells[index]), currency_words(str(cells[index]))
                meant[index] = f"{cell_text(number)} {sign}" if sign else number
        return meant

    def batches(self) -> Iterator[list[Row]]:
        self._table.skipped = self._table.short = self._table.long = 0
        source = self._table.rows(counting=True)
        if self._table.system:
            source = self._with_amounts(source)
        while lines := list(islice(source, BATCH)):
            yield self._load(lines)

    def _with_amounts(self, source: Rows) -> Rows:
        """Other systems leave out a stock that they do not track, and the price of a parent."""
        table = self._table
        amounts = [
            table.positions[name]
            for name, field in self._schema.load_fields.items()
            if field.required and isinstance(field, fields.Number)
        ]
        for number, cells in source:
            if len(cells) == len(table.headers) and any(cells[index] == "" for index in amounts):
                table.skipped += 1
            else:
                yield number, cells

    def _load(self, lines: list[tuple[int, Sequence[Any]]]) -> list[Row]:
        table, positions, width = self._table, self._table.positions, self._table.width
        rows = [Row(number, {}, cells, positions) for number, cells in lines]
        for row, (_, cells) in zip(rows, lines, strict=True):
            row._table = table
            if len(cells) != width or type(cells) is BrokenRow:
                row.refusal = table.flaw_in(cells)
        for name, index in positions.items():
            self._fill(
                rows, name, [cells[index] if index < len(cells) else "" for _, cells in lines]
            )
        if not self._by_field:
            for row in rows:
                self._load_whole(row)
        return rows

    def _fill(self, rows: list[Row], name: str, column: list[Any]) -> None:
        read = self._reader(name)
        # Stocks and prices repeat, and are read once for each batch.
        known: dict[str, Any] = {}
        for row, cell in zip(rows, column, strict=True):
            if type(cell) is not str:
                value = read(cell)
            elif (value := known.get(cell)) is None:
                value = known[cell] = read(cell)
            if type(value) is _Refusal:
                row.refuse(value.reason)
            elif value is not missing:
                row.values[name] = value

    def _reader(self, name: str) -> Callable[[Any], Any]:
        field = self._schema.load_fields[name]
        empty = _Refusal(Text("The {} is missing.", name)) if name in self._required else missing
        convert = self._converter(name, field)
        deserialize = field.deserialize if self._by_field else None

        def read(cell: Any) -> Any:
            if type(cell) is str and not cell.strip():
                return empty
            try:
                return deserialize(convert(cell)) if deserialize else convert(cell)
            except CellError as error:
                if type(cell) is reading.Unusable:
                    return _Refusal(Text("The {} {}.", name, error))
                return _Refusal(Text("The {} {} {}.", name, reading.quoted(cell), error))
            except ValidationError as error:
                return _Refusal(
                    Text(
                        "The {} {} is refused: {}",
                        name,
                        reading.quoted(cell),
                        _text(error.messages),
                    )
                )

        return read

    def _converter(self, name: str, field: fields.Field[Any]) -> Callable[[Any], Any]:
        if isinstance(field, fields.Number):
            clue = partial(self._table.decimal_mark, self._table.positions[name])
            number = partial(reading.number_of, mark=self._decimal, mark_in_column=clue)
            if field.metadata.get("money") is False:
                return lambda cell: _bare(cell, number(cell))
            return (
                (lambda cell: _whole(number(cell))) if isinstance(field, fields.Integer) else number
            )
        if isinstance(field, fields.Boolean):
            return reading.truth_of
        if isinstance(field, fields.Date):
            return lambda cell: reading.date_of(cell).isoformat()
        return reading.code_of if field.metadata.get("code") else reading.identifier_of

    def _load_whole(self, row: Row) -> None:
        if row.refusal:
            return
        declared = self._schema.load_fields
        given = {declared[name].data_key or name: value for name, value in row.values.items()}
        try:
            row.values = self._schema.load(given, unknown=EXCLUDE)
        except ValidationError as error:
            row.refuse(_text(error.messages))


def _bare(cell: Any, number: Any) -> Any:
    if type(cell) is str and currencies_in(cell) is not None:
        raise CellError("has a unit or a currency. Write the number alone")
    return number


def _whole(number: Any) -> int:
    if number % 1:
        raise CellError("is not a whole number")
    return int(number)


def _text(messages: Any) -> str:
    if isinstance(messages, dict):
        return joined(
            _text(each) if name == "_schema" else Text("The {} is refused: {}", name, _text(each))
            for name, each in messages.items()
        )
    return joined(map(_text, messages)) if isinstance(messages, list) else Text(str(messages))
