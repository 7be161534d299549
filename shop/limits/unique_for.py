"""For `unique_for`: which job last started with a key, and so shuts out its equals."""

from collections.abc import Sequence

import sqlalchemy as sa

from shop.db.dialects import now, upsert
from shop.db.tables import started_keys

_c = started_keys.c


def start_with_key(
    connection: sa.Connection,
    keys: Sequence[str],
    former: Sequence[str],
    job_id: str,
    seconds: float,
) -> str | None:
    """Gives the equal job that has started within that time, if there is one.

    `keys` are the digests of one key. The `former` ones are only looked for.
    """
    for key in sorted(keys):
        # The write locks the row, whether or not it was there.
        row = {"unique_key": key, "job_id": job_id, "expires_at": 0}
        upsert(connection, started_keys, row, {"unique_key": key})
    others = sa.select(_c.job_id).where(_c.job_id != job_id, _c.expires_at > now())
    equal: str | None = connection.scalar(others.where(_c.unique_key.in_([*keys, *former])))
    if equal is None:
        ours = sa.update(started_keys).where(_c.unique_key.in_(keys))
        connection.execute(ours.values(job_id=job_id, expires_at=now() + seconds))
    return equal


def free_keys(connection: sa.Connection, job_ids: Sequence[str]) -> None:
    if job_ids:
        connection.execute(sa.delete(started_keys).where(_c.job_id.in_(job_ids)))
