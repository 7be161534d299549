"""A job's cursor, which only its present holder can save.

A checkpoint updates the record where the token is still its claim's. A new holder stamps
its own token before it reads the cursor, and so waits for any checkpoint in flight. A
worker that has lost the job therefore cannot commit, nor can the work that goes with it.

The token is in the record, since a lock on `shop_jobs` would hold up the renewal of leases.
"""

from typing import Any

import sqlalchemy as sa

from shop.db.dialects import insert_missing, now
from shop.db.tables import job_records
from shop.records.store import DAY

_c = job_records.c


def _create(connection: sa.Connection, names: dict[str, str], **values: Any) -> bool:
    statement = insert_missing(connection, job_records).values(expires_at=now() + DAY)
    return connection.execute(statement.values(**names, **values)).rowcount == 1


def stamp(connection: sa.Connection, names: dict[str, str], token: int) -> sa.Row[Any]:
    """Gives the record, locked, with the clock in `moment`. `names` has its id, queue and actor."""
    ours = _c.job_id == names["job_id"]
    if not _create(connection, names, token=token):
        connection.execute(sa.update(job_records).where(ours).values(token=token))
    return connection.execute(sa.select(job_records, now().label("moment")).where(ours)).one()


def save_cursor(
    connection: sa.Connection, names: dict[str, str], token: int, cursor: str, exists: bool
) -> bool:
    """False if another claim has the record."""
    # In this order: on MySQL, two jobs that each update a missing row deadlock on their inserts.
    if not exists and _create(connection, names, token=token, cursor_value=cursor):
        return True
    ours = (_c.job_id == names["job_id"]) & (_c.token == token)
    change = sa.update(job_records).where(ours).values(cursor_value=cursor)
    return connection.execute(change).rowcount == 1


def note_afresh(connection: sa.Connection, job_id: str, cursor_digest: str | None) -> None:
    change = sa.update(job_records).where(_c.job_id == job_id)
    connection.execute(change.values(cursor_at_failure=cursor_digest, trying_since=None))
