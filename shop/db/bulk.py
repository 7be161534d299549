"""Writing many rows, each with its own values, in few statements."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from operator import itemgetter
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.orm import Session

from shop.db.dialects import MYSQL, insert_missing, insert_or_update

_AT_ONCE = 2000


def prefer_indexes(session: Session) -> None:
    """For this transaction. PostgreSQL would scan a table that has just grown, for each batch."""
    if session.get_bind().dialect.name == "postgresql":
        # A scan that cannot be avoided would now look costly enough to compile.
        settings = "set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)"
        session.connection().exec_driver_sql(f"SELECT {settings}")


def update_rows(session: Session, table: Any, rows: Iterable[Mapping[str, Any]]) -> int:
    """Update a table's or a model's rows, and count those that were found.

    Each dict holds the primary key and the columns to change. No ORM event fires.
    """
    return update_rows_on(session.connection(), getattr(table, "__table__", table), rows)


def update_rows_on(
    connection: sa.Connection, table: sa.Table, rows: Iterable[Mapping[str, Any]]
) -> int:
    keys = [column.name for column in table.primary_key]
    shapes = defaultdict(list)
    for row in rows:
        shapes[tuple(row)].append(tuple(row.values()))
    return sum(
        _update(connection, table, keys, names, values[start : start + _AT_ONCE])
        for names, values in shapes.items()
        for start in range(0, len(values), _AT_ONCE)
    )


def _update(
    connection: sa.Connection,
    table: sa.Table,
    keys: Sequence[str],
    names: Sequence[str],
    rows: Sequence[tuple[Any, ...]],
) -> int:
    dialect = connection.dialect
    if any(isinstance(_stored_type(table.c[name].type, dialect), sa.ARRAY) for name in names):
        return _update_one_by_one(
            connection, table, keys, [dict(zip(names, row, strict=True)) for row in rows]
        )
    quote, target = (
        dialect.identifier_preparer.quote,
        dialect.identifier_preparer.format_table(table),
    )
    types = [table.c[name].type.dialect_impl(dialect) for name in names]
    columns = [
        list(map(convert, values)) if (convert := kind.bind_processor(dialect)) else list(values)
        for kind, values in zip(types, zip(*rows, strict=True), strict=True)
    ]
    changed = [name for name in names if name not in keys] or keys
    if dialect.name == "sqlite":
        sql = f"UPDATE {target} SET {', '.join(f'{quote(name)} = ?' for name in changed)} WHERE "
        sql += " AND ".join(f"{quote(name)} = ?" for name in keys)
        ordered = [columns[names.index(name)] for name in (*changed, *keys)]
        return connection.exec_driver_sql(sql, list(zip(*ordered, strict=True))).rowcount
    # On these two, `executemany` would be a round trip for each row.
    match = " AND ".join(f"t.{quote(name)} = v.c{names.index(name)}" for name in keys)
    changes = [f"{quote(name)} = v.c{names.index(name)}" for name in changed]
    aliases = [f"c{index}" for index in range(len(names))]
    if dialect.name in MYSQL:
        given, values = _union(aliases, columns)
        sql = f"UPDATE ({given}) v STRAIGHT_JOIN {target} t ON {match} SET t.{', t.'.join(changes)}"
        return connection.exec_driver_sql(sql, values).rowcount
    sql = f"UPDATE {target} t SET {', '.join(changes)} "
    sql += f"FROM {_unnest(dialect, table, names)} v({', '.join(aliases)}) WHERE {match}"
    # Left to choose, the planner reads the whole table again for each batch.
    joins = (
        "SELECT set_config('enable_hashjoin', {0}, true), set_config('enable_mergejoin', {0}, true)"
    )
    connection.exec_driver_sql(joins.format("'off'"))
    count = connection.exec_driver_sql(sql, tuple(map(_array, columns))).rowcount
    connection.exec_driver_sql(joins.format("NULL"))
    return count


def _update_one_by_one(
    connection: sa.Connection,
    table: sa.Table,
    keys: Sequence[str],
    rows: Sequence[Mapping[str, Any]],
) -> int:
    """PostgreSQL has no array of arrays to carry them in."""
    return sum(
        connection.execute(
            sa.update(table).filter_by(**{key: row[key] for key in keys}).values(row)
        ).rowcount
        for row in rows
    )


def _stored_type(kind: Any, dialect: sa.Dialect) -> Any:
    kind = kind.dialect_impl(dialect)
    return _stored_type(kind.impl_instance, dialect) if isinstance(kind, sa.TypeDecorator) else kind


def _is_text(kind: Any, dialect: sa.Dialect) -> bool:
    stored = _stored_type(kind, dialect)
    is_a_native_enum = isinstance(stored, sa.Enum) and stored.native_enum
    return isinstance(stored, sa.String) and not is_a_native_enum


def _is_numeric(column: list[Any]) -> bool:
    """Numbers are written out here, since the drivers are slow to escape them."""
    return set(map(type, column)) <= {int, Decimal}


def _array(column: list[Any]) -> Any:
    # With floats too, as psycopg refuses a list of mixed types.
    if set(map(type, column)) <= {int, float, Decimal, type(None)}:
        return "{" + ",".join("NULL" if each is None else str(each) for each in column) + "}"
    return column


def _union(aliases: Sequence[str], columns: Sequence[list[Any]]) -> tuple[str, tuple[Any, ...]]:
    """MySQL's rows, and their parameters."""
    texts, bound = [], []
    for column in columns:
        is_numeric = _is_numeric(column)
        texts.append(list(map(str, column)) if is_numeric else ["%s"] * len(column))
        bound += [] if is_numeric else [column]
    for alias, column in zip(aliases, texts, strict=True):
        column[0] += f" AS {alias}"
    sql = "SELECT " + " UNION ALL SELECT ".join(map(", ".join, zip(*texts, strict=True)))
    return sql, tuple(value for row in zip(*bound, strict=True) for value in row)


def insert_rows(
    connection: sa.Connection,
    table: sa.Table,
    rows: Sequence[Mapping[str, Any]],
    duplicates: Literal["refuse", "skip", "update"] = "refuse",
) -> None:
    """In their order. The rows have the same keys, and values that the driver takes as they are."""
    if not rows:
        return
    names = list(rows[0])
    if connection.dialect.name != "postgresql":
        statement = sa.insert(table)
        if duplicates == "skip":
            statement = insert_missing(connection, table)
        elif duplicates == "update":
            statement = insert_or_update(connection, table, names)
        connection.execute(statement, rows)
        return
    parts = filter(None, (connection.schema_for_object(table), table.name))
    target = ".".join(map(connection.dialect.identifier_preparer.quote, parts))
    sql = f"INSERT INTO {target} ({', '.join(names)}) SELECT * FROM "
    sql += _unnest(connection.dialect, table, names)
    if duplicates == "skip":
        sql += " ON CONFLICT DO NOTHING"
    elif duplicates == "update":
        key = table.primary_key.columns.keys()
        changes = ", ".join(f"{name} = excluded.{name}" for name in names)
        sql += f" ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}"
        # One statement may not change a row twice.
        rows = list({itemgetter(*key)(row): row for row in rows}.values())
    connection.exec_driver_sql(sql, tuple(_array([row[name] for row in rows]) for name in names))


def _unnest(dialect: sa.Dialect, table: sa.Table, names: Sequence[str]) -> str:
    """PostgreSQL's rows from one array for each column."""
    types = [table.c[name].type for name in names]
    # A cast to VARCHAR(n) would cut a long text short, where the column refuses it.
    casts = ["TEXT" if _is_text(kind, dialect) else kind.compile(dialect) for kind in types]
    return f"unnest({', '.join(f'CAST(%s AS {cast}[])' for cast in casts)})"
