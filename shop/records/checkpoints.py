"""A job's cursor, which only its present holder can save.

A checkpoint updates the record where the token is still its claim's. A new holder stamps
its own token before it reads the cursor, and so waits for any checkpoint in flight. A
worker that has lost the job therefore cannot commit, nor can the work that goes with it.

The token is in the record, since a lock on `shop_jobs` would hold up the renewal of leases.
"""

from typing import Any

import sqlalchemy as sa

from shop.brokers.claims import Claim
from shop.brokers.sql.table import HELD_ROW
from shop.db.database import Database
from shop.db.dialects import insert_missing, now
from shop.db.tables import job_records, switches
from shop.errors import Unavailable
from shop.host.switches import STOP
from shop.records.store import DAY

_c = job_records.c
_job_id, _cursor = sa.bindparam("its_job_id", type_=sa.Text), sa.bindparam("cursor", type_=sa.Text)
_stop = sa.select(switches.c.name).filter_by(kind=STOP, name=_job_id)
_ALL_IS_WELL = HELD_ROW.exists() & ~_stop.exists()
_MOVE_CURSOR = (
    sa.update(job_records)
    .where(_c.job_id == _job_id, _c.token == sa.bindparam("holder"))
    .values(cursor_value=_cursor)
)
_SAVE = _MOVE_CURSOR.where(_ALL_IS_WELL)
_first_row: dict[str, Any] = {
    "job_id": _job_id,
    "queue": sa.bindparam("its_queue", type_=sa.Text),
    "actor": sa.bindparam("its_actor", type_=sa.Text),
    "token": sa.bindparam("holder", type_=sa.BigInteger),
    "cursor_value": _cursor,
    "expires_at": now() + DAY,
}
_SAVE_FIRST = sa.insert(job_records).from_select(
    list(_first_row), sa.select(*_first_row.values()).where(_ALL_IS_WELL)
)


def _create(connection: sa.Connection, names: dict[str, str], **values: Any) -> bool:
    statement = insert_missing(connection, job_records).values(expires_at=now() + DAY)
    return connection.execute(statement.values(**names, **values)).rowcount == 1


def stamp(connection: sa.Connection, names: dict[str, str], token: int) -> sa.Row[Any]:
    """Gives the record, locked, with the clock in `moment`. `names` has its id, queue and actor."""
    ours = _c.job_id == names["job_id"]
    if not _create(connection, names, token=token, first_resumed_at=now()):
        first = sa.func.coalesce(_c.first_resumed_at, now())
        _change(connection, names["job_id"], token=token, first_resumed_at=first)
    return connection.execute(sa.select(job_records, now().label("moment")).where(ours)).one()


def save_cursor(
    connection: sa.Connection, names: dict[str, str], token: int, cursor: str, exists: bool
) -> bool:
    """False if another claim has the record."""
    # In this order: on MySQL, two jobs that each update a missing row deadlock on their inserts.
    if not exists and _create(connection, names, token=token, cursor_value=cursor):
        return True
    values = {"its_job_id": names["job_id"], "holder": token, "cursor": cursor}
    return connection.execute(_MOVE_CURSOR, values).rowcount == 1


def try_to_save(
    database: Database, names: dict[str, str], claim: Claim, cursor: str, exists: bool
) -> bool:
    """In one statement. False if the job is lost or asked to stop, or on any trouble."""
    statement = _SAVE if exists else _SAVE_FIRST
    values = {f"its_{name}": value for name, value in names.items()}
    try:
        answer = database.in_one_trip(
            statement, values | {"row_id": claim.row_id, "holder": claim.token, "cursor": cursor}
        )
    except Unavailable:
        # Whether or not it was saved, saving it again does no harm.
        return False
    return answer is not None and answer.changed == 1


def note_afresh(
    connection: sa.Connection, job_id: str, cursor_digest: str | None, fresh_starts: int
) -> None:
    values = {"cursor_at_failure": cursor_digest, "fresh_starts": fresh_starts}
    _change(connection, job_id, trying_since=None, **values)


def note_trying_since(connection: sa.Connection, names: dict[str, str], since: float) -> None:
    if not _create(connection, names, trying_since=since):
        _change(connection, names["job_id"], trying_since=since)


def note_replayed(connection: sa.Connection, names: dict[str, str], replay_id: str | None) -> None:
    afresh = {"trying_since": None, "fresh_starts": 0, "first_resumed_at": None}
    if not _create(connection, names, replay_id=replay_id):
        _change(connection, names["job_id"], replay_id=replay_id, **afresh)


def _change(connection: sa.Connection, job_id: str, **values: Any) -> None:
    connection.execute(sa.update(job_records).where(_c.job_id == job_id).values(values))
