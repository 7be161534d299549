"""Letting someone do a thing only so often, counted across processes."""

import hashlib
import json

import sqlalchemy as sa

from shop.db.database import Database
from shop.db.dialects import read_clock, upsert
from shop.db.tables import throttles


def _key(name: str) -> str:
    return hashlib.sha256(ascii(name).encode()).hexdigest()


def admit(database: Database, name: str, most: int, seconds: float) -> bool:
    """Count one more time, unless there have been `most` in the last `seconds`."""
    key = _key(name)

    def count(connection: sa.Connection) -> bool:
        moment = read_clock(connection)
        ending = {"expires_at": moment + seconds}
        # The write locks the row, whether or not it was there.
        upsert(connection, throttles, {"name": key, "moments": "[]", **ending}, ending)
        stored = connection.scalar(sa.select(throttles.c.moments).filter_by(name=key))
        recent = [each for each in json.loads(stored or "[]") if each > moment - seconds]
        if len(recent) >= most:
            return False
        change = sa.update(throttles).filter_by(name=key)
        connection.execute(change.values(moments=json.dumps([*recent, moment])))
        return True

    return database.atomically(count)


def reset(database: Database, name: str) -> None:
    with database.write() as connection:
        connection.execute(sa.delete(throttles).filter_by(name=_key(name)))
