"""What a job that is due is waiting for."""

from collections.abc import Iterator
from typing import NamedTuple

import sqlalchemy as sa

from shop.brokers.sql.table import BEHIND, OVER_LIMIT, READY
from shop.db.tables import jobs, key_holders
from shop.host import switches
from shop.host.runtime import Runtime
from shop.limits import blocking
from shop.records.finding import find_job, reading_jobs
from shop.texts import Text

_c, _h = jobs.c, key_holders.c


class Blockage(NamedTuple):
    actor: str
    jobs: int
    # One of the failed jobs that they wait for. None for those that wait for queued ones.
    failed_job: str | None


def waits_for(runtime: Runtime, job_id: str) -> str | None:
    with reading_jobs(runtime) as connection:
        turn = blocking.holder_of(_c.order_key), blocking.first_in_order(connection, _c.order_key)
        query = sa.select(_c.state, _c.lane, _c.actor, _c.limit_key, *turn).where(
            _c.job_id == job_id, _c.state <= READY
        )
        if (row := connection.execute(query).first()) is None:
            return None
        state, lane, actor, key, holder, head = row
        earlier = holder or connection.scalar(sa.select(_c.job_id).where(_c.id == head))
        is_held = switches.time_of(connection, switches.HOLD, lane or actor) is not None
        key_is_held = switches.time_of(connection, switches.KEY_HOLD, key or "") is not None
    if earlier not in (None, job_id) and (job := find_job(earlier)):
        text = Text("The {} job {}, which comes first with the same key", job.state, job.id)
        return Text("{}, to be replayed or removed." if job.state == "failed" else "{}.", text)
    if key_is_held:
        return "The end of a hold on its key."
    if state == OVER_LIMIT:
        return "Its key's concurrency or rate limit."
    return "The end of a hold on its actor." if is_held else None


def blockages(runtime: Runtime, connection: sa.Connection) -> Iterator[Blockage]:
    """It counts every blocked job, and so is for the doctor."""
    holder = jobs.alias("holder")
    has_failed = ~sa.exists().where(holder.c.job_id == _h.job_id)
    query = sa.select(_c.actor, sa.func.count(), sa.func.min(sa.case((has_failed, _h.job_id))))
    query = query.join_from(jobs, key_holders, _h.order_key == _c.order_key, isouter=True)
    # With the queues named, an index leads to the blocked jobs, and no other row is read.
    row_names = list(runtime.queues_by_row_name())
    query = query.where(_c.queue.in_(row_names), _c.state == BEHIND).group_by(_c.actor)
    return (Blockage(*row) for row in connection.execute(query).all())
