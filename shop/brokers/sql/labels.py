"""Giving the rows that the first release wrote the id and the actor that their bodies hold."""

from typing import Any

import sqlalchemy as sa

from shop.brokers.codec import TAIL_BYTES, actor_named_in, job_id_in
from shop.db.bulk import update_rows_on
from shop.db.database import Database
from shop.db.dialects import Bytes, as_bytes


def tail_of(body: Any) -> sa.ColumnElement[bytes]:
    """A small body whole, and of a large one the end, which has the id."""
    size = sa.func.length(body)
    start = sa.case((size > TAIL_BYTES, size - TAIL_BYTES + 1), else_=1)
    return sa.func.substr(as_bytes(body), start, type_=Bytes)


def label_old_rows(database: Database, table: sa.Table) -> None:
    """One look at an index if there are none. Older workers may write more at any time."""
    c = table.c
    head = sa.func.substr(as_bytes(c.body), 1, 1000, type_=Bytes)
    unlabelled = sa.select(c.id).where(c.job_id.is_(None)).limit(500)

    def label(connection: sa.Connection) -> int:
        query = unlabelled.add_columns(head, tail_of(c.body)).with_for_update(skip_locked=True)
        rows = [
            {"id": row_id, "job_id": job_id_in(end or b""), "actor": actor_named_in(start or b"")}
            for row_id, start, end in connection.execute(query)
        ]
        return update_rows_on(connection, table, rows)

    with database.read() as connection:
        if connection.scalar(unlabelled) is None:
            return
    while database.atomically(label):
        pass
