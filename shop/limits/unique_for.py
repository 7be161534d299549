"""For `unique_for`: which job last started with a key, and so shuts out its equals."""

from collections.abc import Sequence
from functools import partial

import sqlalchemy as sa

from shop.db.dialects import now, upsert
from shop.db.tables import started_keys
from shop.host.runtime import Runtime
from shop.host.scope import in_job_context
from shop.jobs.reading import AllowedJob
from shop.limits.keys import UniqueKey
from shop.records.cancelling import may_yet_stop

_c = started_keys.c


SEEN_REASON = "An equal job had started within unique_for."


def start_unless_seen(runtime: Runtime, job: AllowedJob) -> tuple[str | None, bool]:
    """Gives the equal job that shuts this one out, and whether that may yet end as cancelled."""
    actor, call = job.declared, (job.envelope.args, job.envelope.kwargs)
    key = in_job_context(runtime, partial(UniqueKey.of_call, actor, call))

    def start(connection: sa.Connection) -> tuple[str | None, bool]:
        # Under each of its names, for the workers of the releases before and after this one.
        digests = key.under(actor.names), key.of_format_two(runtime, connection)
        equal = _start_with_key(connection, *digests, job.id, actor.unique_for or 0)
        return equal, bool(equal and may_yet_stop(connection, equal))

    return runtime.queues.database.atomically(start)


def _start_with_key(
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
