"""The few statements and types that SQLite, PostgreSQL and MySQL spell differently."""

import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import ROUND_HALF_UP, Decimal
from functools import lru_cache
from importlib import import_module
from typing import Any, TypeVar, cast

import sqlalchemy as sa
from sqlalchemy.dialects import mysql
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

MYSQL = ("mysql", "mariadb")

# SQLite numbers rows by itself only in a column declared INTEGER.
Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Bytes = sa.LargeBinary().with_variant(mysql.LONGBLOB(), *MYSQL)
LongText = sa.Text().with_variant(mysql.LONGTEXT(), *MYSQL)
# Seconds since 1970: no time zone to get wrong, and the same arithmetic everywhere.
Moment = sa.Double[float]()

# MySQL's default collation ignores case and accents. SQLite reuses ids unless told not to.
TABLE_OPTIONS: dict[str, Any] = {"sqlite_autoincrement": True} | {
    f"{name}_{option}": value
    for name in MYSQL
    for option, value in (("engine", "InnoDB"), ("charset", "utf8mb4"), ("collate", "utf8mb4_bin"))
}


_Select = TypeVar("_Select", bound="sa.Select[Any]")


class Amount(sa.TypeDecorator[Decimal]):
    """A decimal of up to ten digits and six places, exact on every database.

    SQLite has no decimals, so there it is a whole number of millionths.
    """

    impl = sa.Numeric(16, 6)
    cache_ok = True

    def load_dialect_impl(self, dialect: sa.Dialect) -> Any:
        return sa.BigInteger() if dialect.name == "sqlite" else self.impl

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> Any:
        if value is None or dialect.name != "sqlite":
            return value
        return int((Decimal(value) * 1_000_000).to_integral_value(ROUND_HALF_UP))

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Any:
        return value if value is None or dialect.name != "sqlite" else Decimal(value).scaleb(-6)


class _Ids(sa.types.UserDefinedType[Sequence[int]]):
    cache_ok = True

    def literal_processor(self, dialect: sa.Dialect) -> Any:
        return lambda ids: ",".join(map(int.__repr__, ids))


class among_ids(FunctionElement[bool]):
    """The ids are written into the statement: drivers are slow to bind hundreds of parameters."""

    inherit_cache = True

    def __init__(self, column: Any, name: str) -> None:
        super().__init__(column, sa.bindparam(name, type_=_Ids(), literal_execute=True))


@compiles(among_ids)
def _among_ids(element: among_ids, compiler: Any, **options: Any) -> str:
    column, ids = (compiler.process(each, **options) for each in element.clauses)
    if compiler.dialect.name == "postgresql":
        # If it can count them, it finds a scan of the whole table cheaper than a thousand lookups.
        return f"{column} = ANY (CAST((SELECT CAST('{{{ids}}}' AS BIGINT[])) AS BIGINT[]))"
    return f"{column} IN ({ids})"


class now(FunctionElement[float]):
    """The database's clock, which every server of a shop agrees on."""

    type = Moment
    inherit_cache = True


@compiles(now)
def _now(element: now, compiler: Any, **_: Any) -> str:
    if compiler.dialect.name == "postgresql":
        return "date_part('epoch', statement_timestamp())"
    if compiler.dialect.name in MYSQL:
        return "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) / 1e6)"
    return "((julianday('now') - 2440587.5) * 86400.0)"


def storable(text: str, limit: int) -> str:
    """At most that many characters, and none that a database refuses."""
    clean = re.sub("[\0\ud800-\udfff]", "\ufffd", text[:limit])
    # A `Text` keeps its wording.
    return text if clean == text else clean


_CLOCK = sa.select(now())


def read_clock(connection: sa.Connection) -> float:
    return float(connection.execute(_CLOCK).scalar_one())


class as_bytes(FunctionElement[bytes]):
    """A binary column. SQLite lets anyone store text in one, even text that is not UTF-8."""

    type = sa.LargeBinary()
    inherit_cache = True


@compiles(as_bytes)
def _as_bytes(element: as_bytes, compiler: Any, **options: Any) -> str:
    column = str(compiler.process(element.clauses, **options))
    return f"CAST({column} AS BLOB)" if compiler.dialect.name == "sqlite" else column


def tail_of(column: Any, length: int) -> sa.ColumnElement[bytes]:
    """The last bytes of a binary column, or all if it is shorter."""
    size = sa.func.length(column)
    start = sa.case((size > length, size - length + 1), else_=1)
    return sa.func.substr(as_bytes(column), start, type_=Bytes)


def on_index(statement: _Select, table: sa.FromClause, index: str) -> _Select:
    for name in MYSQL:
        statement = statement.with_hint(table, f"FORCE INDEX ({index})", name)
    return statement


def update_by_id(table: sa.Table) -> sa.Update:
    """Left to choose, MySQL scans a small table, and waits there for other people's rows."""
    statement = sa.update(table)
    for name in MYSQL:
        statement = statement.with_hint("FORCE INDEX (PRIMARY)", dialect_name=name)
    return statement


def delete_by_id(table: sa.Table) -> sa.Delete:
    statement = sa.delete(table)
    for name in MYSQL:
        # Only the form that names its target twice takes a hint.
        statement = statement.prefix_with(table.name, dialect=name)
        statement = statement.with_hint("FORCE INDEX (PRIMARY)", dialect_name=name)
    return statement


def insert_missing(connection: sa.Connection, table: sa.Table) -> sa.Insert:
    """An INSERT that passes over duplicate keys, without aborting the transaction."""
    return insert_missing_for(connection.dialect.name, table)


def insert_missing_for(dialect: str, table: sa.Table) -> sa.Insert:
    if dialect in MYSQL:
        return sa.insert(table).prefix_with("IGNORE")
    statement: sa.Insert = _own_insert(dialect, table).on_conflict_do_nothing()
    return statement.execution_options(preserve_rowcount=True)


def upsert(
    connection: sa.Connection,
    table: sa.Table,
    row: Mapping[str, Any],
    changes: Mapping[str, Any] | None = None,
) -> None:
    """Insert the row or, if its key is taken, make the changes (by default, all of the row)."""
    statement = _own_insert(connection.dialect.name, table).values(row)
    if connection.dialect.name in MYSQL:
        connection.execute(statement.on_duplicate_key_update(changes or row))
    else:
        key = list(table.primary_key)
        connection.execute(statement.on_conflict_do_update(index_elements=key, set_=changes or row))


def insert_or_update(connection: sa.Connection, table: sa.Table, names: Sequence[str]) -> sa.Insert:
    """An INSERT that sets those columns in a row whose key is taken."""
    own = _own_insert(connection.dialect.name, table)
    if connection.dialect.name in MYSQL:
        statement = own.on_duplicate_key_update({name: own.inserted[name] for name in names})
    else:
        changes = {name: own.excluded[name] for name in names}
        statement = own.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)
    return cast(sa.Insert, statement)


def _own_insert(dialect: str, table: sa.Table) -> Any:
    name = "mysql" if dialect in MYSQL else dialect
    return import_module(f"sqlalchemy.dialects.{name}").insert(table)


def insert_row(connection: sa.Connection, table: sa.Table, row: Mapping[str, Any]) -> int:
    key = connection.execute(sa.insert(table).values(row)).inserted_primary_key
    assert key
    return int(key[0])


def distinct_values(connection: sa.Connection, column: Any, *conditions: Any) -> Iterator[Any]:
    """Hops through the column's index from value to value, however many rows have each."""
    first = sa.select(column).where(column.is_not(None), *conditions).order_by(column).limit(1)
    value = connection.scalar(first)
    while value is not None:
        yield value
        value = connection.scalar(first.where(column > value))


def count_some(connection: sa.Connection, rows: _Select, cap: int) -> int:
    """Up to one more than `cap`, for a page that says "more than" beyond it."""
    if connection.dialect.name == "postgresql":
        # Expecting to meet that many rows soon, it would scan the table, and may never meet them.
        connection.exec_driver_sql("SET LOCAL enable_seqscan = off")
    some = rows.limit(cap + 1).subquery()
    return connection.execute(sa.select(sa.func.count()).select_from(some)).scalar_one()


def first_by_id(dialect: str, query: _Select, column: Any, value: Any) -> _Select:
    """The first row with that value, from an index on the column and the id."""
    row_id = column.table.c.id
    if dialect != "postgresql":
        return query.where(column == value).order_by(row_id).limit(1)
    # Given an equality, PostgreSQL may walk the ids instead, and so the whole table.
    return query.where(column.between(value, value)).order_by(column, row_id).limit(1)


def listed(dialect: str, texts: Sequence[str]) -> tuple[sa.FromClause, dict[str, Any]]:
    """A table of up to 500 texts, in the column `value`, and the parameters that fill it."""
    if dialect == "postgresql":
        return _UNNESTED, {"texts": list(texts)}
    return _union_of(len(texts)), {f"text{number}": each for number, each in enumerate(texts)}


_UNNESTED = sa.select(
    sa.func.unnest(sa.cast(sa.bindparam("texts"), sa.ARRAY(sa.Text))).label("value")
).subquery()


@lru_cache(maxsize=50)
def _union_of(count: int) -> sa.FromClause:
    rows = " UNION ALL ".join(f"SELECT :text{number} AS value" for number in range(count))
    return sa.text(rows).columns(sa.column("value", sa.String)).subquery()


def greater(first: Any, second: Any) -> Any:
    return sa.case((first > second, first), else_=second)


def only_where_set(column: str) -> dict[str, Any]:
    """Index options that leave out the NULLs, so that plain jobs do not pay for the index."""
    return only_where(f"{column} IS NOT NULL")


def only_where(condition: str) -> dict[str, Any]:
    return {"postgresql_where": sa.text(condition), "sqlite_where": sa.text(condition)}


def is_streaming(connection: sa.Connection) -> bool:
    """At its next statement PyMySQL would drop the rest of a streamed result, and only warn."""
    driver = None if connection.invalidated else connection.connection.dbapi_connection
    return bool(getattr(getattr(driver, "_result", None), "unbuffered_active", False))


def is_doomed(connection: sa.Connection) -> bool:
    """After an error PostgreSQL answers COMMIT with a rollback, and the driver says nothing."""
    if connection.dialect.name != "postgresql" or connection.invalidated:
        return False
    in_error = 3
    details = getattr(connection.connection.dbapi_connection, "info", None)
    return getattr(details, "transaction_status", None) == in_error
