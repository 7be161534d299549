"""For `unique_for`: which job last started with a key, and so shuts out its equals."""

from collections.abc import Sequence

import sqlalchemy as sa

from shop.db.dialects import now, upsert
from shop.db.tables import started_keys

_c = started_keys.c


def start_with_key(connection: sa.Connection, key: str, job_id: str, seconds: float) -> bool:
    """False if an equal job has started within that time."""
    ours = {"job_id": job_id, "expires_at": now() + seconds}
    # The write locks the row, whether or not it was there.
    upsert(connection, started_keys, {"unique_key": key, **ours}, {"unique_key": key})
    row = _c.unique_key == key
    is_free = (_c.job_id == job_id) | (_c.expires_at <= now())
    change = sa.update(started_keys).where(row, is_free).values(ours)
    return connection.execute(change).rowcount == 1


def free_keys(connection: sa.Connection, job_ids: Sequence[str]) -> None:
    if job_ids:
        connection.execute(sa.delete(started_keys).where(_c.job_id.in_(job_ids)))
