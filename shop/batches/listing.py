"""The latest batches, for people."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from shop.brokers.codec import actor_named_in
from shop.db.dialects import Bytes, as_bytes
from shop.db.tables import batches, jobs
from shop.host.runtime import Runtime
from shop.jobs.outcomes import CANCELLED, DONE, FAILED
from shop.records.filters import JobFilter
from shop.records.finding import IN_STATE, JobRecord, find_job, reading_jobs
from shop.records.listing import count_jobs_in
from shop.records.searching import Search

_b = batches.c


@dataclass(frozen=True)
class ListedBatch:
    id: str
    name: str | None
    state: str
    began_at: datetime
    actors: list[str]
    # Of its jobs, by state. Those in the queue are counted up to a cap.
    counts: dict[str, int]
    # The actor of the job that follows it, until that is sent. Then that job, while it is known.
    then_actor: str | None
    then: JobRecord | None
    has_sent_then: bool


def recent_batches(
    runtime: Runtime,
    most: int,
    skip: int,
    cap: int,
    only: str | None = None,
    search: Search | None = None,
) -> list[ListedBatch]:
    shown = [each for each in _b if each.name != "then_body"]
    head = sa.func.substr(as_bytes(_b.then_body), 1, 1000, type_=Bytes).label("then_head")
    query = sa.select(*shown, head).order_by(_b.id.desc()).limit(most).offset(skip)
    with reading_jobs(runtime) as connection:
        if search:
            floor = search.floor(connection, _b.id, []) or ""
            query = query.where(_b.id > floor, search.condition([_b.id], [_b.name]))
        rows = connection.execute(query.filter_by(id=only) if only else query).all()
        actors = {row.id: _actors_of(connection, row) for row in rows}
    return [_listed(runtime, row, actors[row.id], cap) for row in rows]


def _actors_of(connection: sa.Connection, row: Any) -> list[str]:
    """A batch notes them only as its block ends."""
    queued = sa.select(jobs.c.actor).filter_by(batch_id=row.id).limit(50)
    return sorted(set(row.actors.split() if row.actors else connection.scalars(queued)))


def _listed(runtime: Runtime, row: Any, actors: list[str], cap: int) -> ListedBatch:
    counts = {
        state: count_jobs_in(runtime, JobFilter(state, batch=row.id), cap) for state in IN_STATE
    }
    return ListedBatch(
        row.id,
        row.name,
        row.state,
        # Its id begins with that time, in milliseconds.
        datetime.fromtimestamp(int(row.id[:13].replace("-", ""), 16) / 1000, UTC),
        actors,
        counts | {DONE: row.done, FAILED: row.failed, CANCELLED: row.cancelled},
        then_actor=row.then_head and actor_named_in(row.then_head),
        then=row.then_id and find_job(row.then_id),
        has_sent_then=row.then_id is not None,
    )
