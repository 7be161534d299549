"""The latest batches, for people."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from shop.batches.block import Batch
from shop.db.dialects import count_some
from shop.db.tables import batches, failed_jobs, jobs
from shop.host.runtime import Runtime
from shop.records.finding import reading_jobs

_b = batches.c


@dataclass(frozen=True, kw_only=True)
class ListedBatch(Batch):
    began_at: datetime
    actors: list[str]
    # The id of its `then` job, while that is among the failed jobs.
    failed_then: str | None


def recent_batches(
    runtime: Runtime, most: int, skip: int, cap: int, only: str | None = None
) -> list[ListedBatch]:
    """Their queued jobs are counted up to `cap`."""
    shown = [each for each in _b if each.name != "then_body"]
    query = sa.select(*shown).order_by(_b.id.desc()).limit(most).offset(skip)
    with reading_jobs(runtime) as connection:
        rows = connection.execute(query.filter_by(id=only) if only else query).all()
        failed = _failed_among(runtime, [row.then_id for row in rows if row.then_id])
        return [_listed(connection, row, cap, failed) for row in rows]


def _failed_among(runtime: Runtime, job_ids: list[str]) -> set[str]:
    failed: set[str] = set()
    for database in runtime.failed_job_databases if job_ids else ():
        with database.read() as connection:
            column = failed_jobs.c.job_id
            failed.update(connection.scalars(sa.select(column).where(column.in_(job_ids))))
    return failed


def _listed(connection: sa.Connection, row: Any, cap: int, failed: set[str]) -> ListedBatch:
    ended = (row.done, row.failed, row.cancelled)
    queued = sa.select(jobs.c.batch_id).filter_by(batch_id=row.id)
    # A batch notes its actors as its block ends.
    actors = (
        row.actors.split()
        if row.actors
        else connection.scalars(queued.with_only_columns(jobs.c.actor).limit(50))
    )
    return ListedBatch(
        row.id,
        row.state,
        sum(ended) + count_some(connection, queued, cap),
        *ended,
        row.name,
        # Its id begins with that time, in milliseconds.
        began_at=datetime.fromtimestamp(int(row.id[:13].replace("-", ""), 16) / 1000, UTC),
        actors=sorted(set(actors)),
        failed_then=row.then_id if row.then_id in failed else None,
    )
