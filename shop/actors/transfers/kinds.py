"""Declaring an import or an export."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from marshmallow import Schema
from marshmallow.fields import Number
from sqlalchemy.orm import Session

from shop.actors.transfers.files.currencies import currencies_in
from shop.actors.transfers.files.headers import Columns
from shop.actors.transfers.files.sheets import cell_at
from shop.actors.transfers.files.table import Table
from shop.errors import ConfigurationError, WrongName, unknown_name
from shop.host.registry import Register
from shop.host.runtime import Runtime
from shop.host.transactions import reading

T = TypeVar("T")


class Row:
    """One row of an import, with the number that a spreadsheet shows for it."""

    __slots__ = ("_cells", "_positions", "_table", "number", "old", "refusal", "values")

    def __init__(
        self,
        number: int,
        values: dict[str, Any],
        cells: Sequence[Any] = (),
        positions: Mapping[str, int] | None = None,
    ) -> None:
        self.number = number
        # As the schema loaded them. An empty cell is absent.
        self.values = values
        # What is stored now, for a dry run to show. `look_up` sets it, and None means a new row.
        self.old: Mapping[str, Any] | None = None
        self.refusal: str | None = None
        self._cells = cells
        self._positions = positions
        self._table: Table | None = None

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or reason

    def typed(self, column: str) -> str:
        """The cell as the file has it. Only `look_up` sees this."""
        index = self._positions.get(column) if self._positions else None
        return "" if index is None or index >= len(self._cells) else str(self._cells[index])

    def currencies(self, column: str) -> frozenset[str] | None:
        """The codes that fit what the cell and its header say. None if they name no currency."""
        if self._table is None or not (typed := self.typed(column)):
            return None
        stated = (currencies_in(typed), self._table.currencies_of_header(column))
        known = [each for each in stated if each is not None]
        return frozenset.intersection(*known) if known else None

    def ignored(self) -> dict[str, str]:
        """The cells that feed no column, by header. Empty if the user has vouched for an id."""
        if (table := self._table) is None or table.has_a_confirmed_id:
            return {}
        return {table.headers[index]: _plain(cell_at(self._cells, index)) for index in table.unused}


def _plain(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


Step = Callable[[Session, list[Row]], object]
Apply = TypeVar("Apply", bound=Step)
Query = TypeVar("Query", bound=Callable[[], Any])


@dataclass(frozen=True)
class ImportKind:
    name: str
    description: str
    columns: Columns
    schema: Schema
    key: Sequence[str]
    look_up: Step | None
    apply: Step
    brake: Callable[[Session], str | None] | None = None

    def columns_in(self, runtime: Runtime) -> Columns:
        """With what only the shop knows: its export of the same name, and its currency."""
        export = runtime.modules.active(exports).get(self.name)
        columns = replace(self.columns, own_headers=export.columns if export else ())
        for name in columns.qualifiers:
            if default := self.schema.load_fields[name].metadata.get("default"):
                with reading(runtime) as connection, Session(connection) as session:
                    columns = replace(columns, home_currency=default(session))
        return columns


@dataclass(frozen=True)
class ExportKind:
    name: str
    description: str
    columns: Sequence[str]
    dated_by: Any
    query: Callable[[], Any]


imports: Register[ImportKind] = Register("import")
exports: Register[ExportKind] = Register("export")


def importer(
    name: str,
    *,
    schema: Schema | type[Schema],
    spellings: Mapping[str, Sequence[str]] | None = None,
    one_of: Sequence[str] = (),
    key: Sequence[str] = (),
    look_up: Step | None = None,
    description: str = "",
    other_kinds: Mapping[str, Sequence[str]] | None = None,
    brake: Callable[[Session], str | None] | None = None,
) -> Callable[[Apply], Apply]:
    """Decorates the function that writes a batch of good rows.

    The schema's fields are the columns. A file needs `one_of` those named, and the first
    that it has decides. `look_up` reads the database for each batch before anything is
    locked. Rows with equal values of `key` are about the same thing, and must agree.
    `brake` may give a reason to stop the import, once all rows are checked.
    """
    row_schema = schema() if isinstance(schema, type) else schema
    fields = row_schema.load_fields
    for column in (*(spellings or ()), *one_of):
        if column not in fields:
            raise ConfigurationError(f"The import {name}: {unknown_name('field', column, fields)}")
    required = [[column] for column, field in fields.items() if field.required]

    def marked(mark: str) -> dict[str, Any]:
        return {
            name: value for name, field in fields.items() if (value := field.metadata.get(mark))
        }

    columns = Columns(
        {column: (spellings or {}).get(column, ()) for column in fields},
        [one_of, *required] if one_of else required,
        numbers=[name for name, field in fields.items() if isinstance(field, Number)],
        money=marked("money"),
        qualifiers=marked("qualifies"),
        inherited=marked("inherited"),
        own_ids=marked("own_id"),
        other_kinds=other_kinds or {},
    )

    def declare(apply: Apply) -> Apply:
        kind = ImportKind(name, description, columns, row_schema, key, look_up, apply, brake)
        imports.add(name, kind, apply)
        return apply

    return declare


def exporter(
    name: str, *, columns: Sequence[str], dated_by: Any = None, description: str = ""
) -> Callable[[Query], Query]:
    """Decorates the function that gives a `select` of those columns, in their order.

    `dated_by` is the date or UTC datetime column that `--from` and `--to` apply to.
    """

    def declare(query: Query) -> Query:
        exports.add(name, ExportKind(name, description, columns, dated_by, query), query)
        return query

    return declare


def kind_named(runtime: Runtime, register: Register[T], name: str) -> T:
    kinds = runtime.modules.active(register)
    if name not in kinds:
        raise WrongName(unknown_name(register.noun, name, kinds))
    return kinds[name]
