"""Writing a body that may not fit in one of MySQL's packets."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from shop.db.dialects import MYSQL, Bytes

# Escaping can double a value, and MariaDB's default packet is 16 MB.
LARGEST_WRITE = 4 * 2**20


def insert_with_body(
    connection: sa.Connection, statement: sa.Insert, row: Mapping[str, Any]
) -> int | None:
    """Insert a row whose `body` may be huge. Gives its id, or None if it was passed over."""
    body = row["body"]
    result = connection.execute(
        statement.values({**row, "body": first_piece(connection, body)}).execution_options(
            preserve_rowcount=True
        )
    )
    if result.rowcount == 0 or not result.inserted_primary_key:
        return None
    row_id: int = result.inserted_primary_key[0]
    append_other_pieces(connection, statement.table, row_id, body)
    return row_id


def first_piece(connection: sa.Connection, body: bytes) -> bytes:
    return body[:LARGEST_WRITE] if connection.dialect.name in MYSQL else body


def append_other_pieces(connection: sa.Connection, table: Any, row_id: int, body: bytes) -> None:
    for start in range(len(first_piece(connection, body)), len(body), LARGEST_WRITE):
        piece = sa.literal(body[start : start + LARGEST_WRITE], Bytes)
        longer = sa.func.concat(table.c.body, piece)
        connection.execute(sa.update(table).where(table.c.id == row_id).values(body=longer))
