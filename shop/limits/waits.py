"""What a job is waiting for."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from shop.brokers.claims import RANKS, Line
from shop.brokers.sql.polling import due_lines
from shop.brokers.sql.table import BEHIND, INDEX, OVER_LIMIT, READY
from shop.db import tables
from shop.db.dialects import count_some, now, on_index
from shop.db.tables import jobs, key_holders
from shop.host import registry, switches
from shop.host.presence import absence_from
from shop.host.runtime import Runtime
from shop.jobs.outcomes import DELAYED, RUNNING
from shop.limits import blocking
from shop.limits.admission import is_at_its_limit
from shop.records.finding import IN_STATE, find_job, reading_jobs
from shop.texts import Text, joined

_MOST_AHEAD = 1000
_c, _h = jobs.c, key_holders.c


class Blockage(NamedTuple):
    actor: str
    jobs: int
    # One of the failed jobs that they wait for. None for those that wait for queued ones.
    failed_job: str | None


class Wait(NamedTuple):
    reason: str
    # The job that comes first with the same key, if that is the reason.
    earlier_job: str | None = None


def waits_for(runtime: Runtime, job_id: str) -> Wait | None:
    """None if it is not waiting or delayed. The first of these reasons that applies."""
    with reading_jobs(runtime) as connection:
        turn = (
            blocking.holder_of(_c.order_key),
            blocking.first_in_order(connection.dialect.name, _c.order_key),
        )
        columns = (_c.id, _c.queue, _c.state, _c.lane, _c.actor, _c.limit_key, _c.priority)
        is_delayed = IN_STATE[DELAYED].label("is_delayed")
        query = sa.select(*columns, _c.available_at, is_delayed, *turn)
        unstarted = query.where(_c.job_id == job_id, ~IN_STATE[RUNNING])
        if (row := connection.execute(unstarted).first()) is None:
            return None
        holder, head = row[-2:]
        earlier: Any = holder or connection.scalar(sa.select(_c.job_id).where(_c.id == head))
        queue = runtime.queues_by_row_name().get(row.queue)
        name = queue.name if queue else row.queue
        if switches.time_of(connection, switches.PAUSED, name) is not None:
            return Wait(Text("The end of the pause of the queue {}.", name))
        if earlier in (None, job_id):
            return Wait(_hold_or_limit(connection, row) or _turn(runtime, connection, row, name))
    if not (job := find_job(earlier)):
        return Wait("An earlier job with the same key.")
    text = Text("The {} job {}, which comes first with the same key", job.state, job.id)
    ending = "{}, to be replayed or removed." if job.state == "failed" else "{}."
    return Wait(Text(ending, text), job.id)


def _hold_or_limit(connection: sa.Connection, row: Any) -> str | None:
    if switches.time_of(connection, switches.KEY_HOLD, row.limit_key or "") is not None:
        return "The end of a hold on its key."
    if row.state == OVER_LIMIT:
        return "Its key's concurrency or rate limit."
    if switches.time_of(connection, switches.HOLD, row.lane or row.actor) is not None:
        return "The end of a hold on its actor."
    return None


def _turn(runtime: Runtime, connection: sa.Connection, row: Any, queue: str) -> str:
    if row.is_delayed:
        return "Its time."
    is_unserved = absence_from(connection, queue).seconds
    if row.state > READY:
        died = "Another worker, as its own has died."
        return joined([died, "None is running right now."]) if is_unserved else died
    if is_unserved:
        return Text("A worker for the queue {}. None is running right now.", queue)
    known = registry.actors.named(row.actor)
    ahead, flow = _count_ahead(connection, row), known and known.value.flow_in(runtime)
    if is_at_its_limit(connection, row.lane, flow, ahead[row.lane]):
        count = _capped(ahead[row.lane])
        return Text("Its actor's concurrency or rate limit. Jobs ahead of it: {}.", count)
    return Text("A free worker. Jobs ahead of it: {}.", _capped(ahead.total()))


def _capped(count: int) -> str:
    return f"{_MOST_AHEAD}+" if count > _MOST_AHEAD else str(count)


def _count_ahead(connection: sa.Connection, row: Any) -> Counter[str]:
    """By lane. Lanes take turns, so another's jobs are ahead only if their priority is higher."""
    ahead: Counter[str] = Counter()
    for line, _ in list(due_lines(connection.execute, row.queue)):
        if line == Line(row.lane, row.priority):
            is_before = sa.tuple_(_c.available_at, _c.id) < sa.tuple_(row.available_at, row.id)
        elif RANKS[line.priority] < RANKS[row.priority]:
            is_before = sa.true()
        else:
            continue
        due = sa.select(_c.id).filter_by(queue=row.queue, state=READY, **line._asdict())
        due = on_index(due.where(_c.available_at <= now(), is_before), jobs, INDEX)
        ahead[line.lane] += count_some(connection, due, _MOST_AHEAD)
    return ahead


def actors_with_held_keys(connection: sa.Connection) -> dict[str, int]:
    """With how many each has."""
    held = sa.select(tables.switches.c.name).filter_by(kind=switches.KEY_HOLD)
    query = sa.select(_c.actor, sa.func.count(_c.limit_key.distinct())).group_by(_c.actor)
    return {
        actor: count for actor, count in connection.execute(query.where(_c.limit_key.in_(held)))
    }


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
