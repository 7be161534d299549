"""A job that has not succeeded when it expires starts no further attempt, and ends as cancelled."""

from collections import Counter

import sqlalchemy as sa

from shop.brokers.sql.table import READY
from shop.db.dialects import now, on_index
from shop.db.tables import jobs
from shop.host.runtime import Runtime
from shop.records.cancelling import cancel_waiting

EXPIRED_REASON = "It expired before it could succeed."
_c = jobs.c
ANY_EXPIRED = on_index(
    sa.select(_c.id, _c.actor).where(_c.expires_at <= now(), _c.state <= READY).limit(500),
    jobs,
    "shop_jobs_expiry",
)


def cancel_expired(runtime: Runtime, connection: sa.Connection) -> Counter[str]:
    """Some of those that no worker has come to, as they are delayed or held back. By actor."""
    actors = {row_id: actor for row_id, actor in connection.execute(ANY_EXPIRED)}
    return Counter(
        map(actors.__getitem__, cancel_waiting(runtime, connection, [*actors], EXPIRED_REASON))
    )
