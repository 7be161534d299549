"""Sending back the jobs that an older worker could not read, as during a deployment.

Such a job fails at once, so that a wrong one is never hidden. If it never ran, a worker
that can read it puts it back, for a quarter of an hour after it first failed.
"""

import logging
import re
from collections.abc import Sequence

import sqlalchemy as sa

from shop.db.dialects import read_clock
from shop.db.tables import failed_jobs
from shop.failed.listing import Selection
from shop.failed.replay import Replay, replay_jobs
from shop.host.runtime import Runtime
from shop.jobs.reasons import UNREADABLE_PREFIX

log = logging.getLogger("shop.failed")

_OPEN_FOR = 900
# Every row of that age has been committed.
_SETTLED_AFTER = 60
# An old worker may take the job again. Its origin then still says when it first failed.
_FIRST_FAILURE = re.compile(r"-since(\d+)-")
_c = failed_jobs.c


class SecondChance:
    def __init__(self, runtime: Runtime, queues: Sequence[str]) -> None:
        self._runtime = runtime
        known = runtime.all_queues()
        self._queues = [name for name in queues if name in known and runtime.is_queued(name)]
        # The rows up to this number, and those in the set, have been looked at.
        self._floor: int | None = None
        self._seen: set[int] = set()

    def look(self) -> None:
        if not self._queues:
            return
        with self._runtime.failure_database.read() as connection:
            moment = read_clock(connection)
            if self._floor is None:
                self._floor = _newest_before(connection, moment - _OPEN_FOR)
            next_floor = _newest_before(connection, moment - _SETTLED_AFTER)
            never_ran = (_c.attempts == 1) & _c.reason.startswith(UNREADABLE_PREFIX)
            query = sa.select(_c.id, _c.origin, _c.failed_at).where(_c.id > self._floor, never_ran)
            rows = connection.execute(query.where(_c.queue.in_(self._queues))).all()
        count = 0
        for number, origin, failed_at in rows:
            earlier = _FIRST_FAILURE.search(origin or "")
            since = int(earlier[1] if earlier else failed_at)
            if number not in self._seen and moment - since <= _OPEN_FOR:
                outcomes = replay_jobs(self._runtime, Selection([number]), f"since{since}-")
                count += outcomes[Replay.QUEUED]
            self._seen.add(number)
        self._floor = max(self._floor, next_floor)
        self._seen = {number for number in self._seen if number > next_floor}
        if count:
            log.info("%d job(s) that another worker could not read are back in the queue.", count)


def _newest_before(connection: sa.Connection, moment: float) -> int:
    query = sa.select(_c.id).where(_c.failed_at < moment).order_by(_c.id.desc()).limit(1)
    return connection.scalar(query) or 0
