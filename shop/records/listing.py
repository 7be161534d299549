"""Listing jobs. A search apart, a page takes the same time however many jobs there are."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from typing import Any

import sqlalchemy as sa

from shop.brokers.claims import RANKS
from shop.brokers.dsn import Queue
from shop.brokers.sql import table
from shop.db.dialects import count_some, distinct_values, now, on_index, storable
from shop.db.tables import failed_jobs, job_records, jobs
from shop.host import registry
from shop.host.runtime import Runtime
from shop.jobs import outcomes
from shop.records import finding
from shop.records.finding import JobRecord
from shop.records.searching import matches, matching

_CHUNK = 500
_c, _f, _r = jobs.c, failed_jobs.c, job_records.c
_ROW_STATES = {
    None: (*table.UNSTARTED, *table.RUNNING),
    outcomes.WAITING: (*table.UNSTARTED, *table.RUNNING),
    outcomes.DELAYED: table.UNSTARTED,
    outcomes.RUNNING: table.RUNNING,
}


@dataclass(frozen=True)
class JobFilter:
    state: str | None = None
    actor: str | None = None
    queue: str | None = None
    search: str | None = None

    def on_queued(self, runtime: Runtime) -> list[Any]:
        """But for the search, which `matching_rows` adds."""
        queue = runtime.queues_named([self.queue])[0].row_name if self.queue else None
        in_state = [finding.IN_STATE.get(self.state, sa.false())] if self.state else []
        return [*in_state, *self._equal({_c.actor: self.actor, _c.queue: queue})]

    def on_ended(self, c: Any) -> list[Any]:
        conditions = self._equal({c.actor: self.actor, c.queue: self.queue})
        if self.search:
            conditions.append(matching(self.search, c.job_id, c.description, c.reason, c.actor))
        return conditions

    @staticmethod
    def _equal(wanted: dict[Any, str | None]) -> list[Any]:
        return [column == storable(text, 200) for column, text in wanted.items() if text]


def list_jobs(runtime: Runtime, wanted: JobFilter, most: int, skip: int = 0) -> list[JobRecord]:
    """The newest first or, of only the waiting or the delayed, the first that are due."""
    most += skip
    # Each with its time, and how to describe it, which is done only for those that are shown.
    found: list[tuple[float, Callable[[], JobRecord]]] = []
    with finding.reading_jobs(runtime) as connection:
        if wanted.state in _ROW_STATES:
            found += _queued(runtime, connection, wanted, most)
        if wanted.state in (outcomes.WAITING, outcomes.DELAYED):
            return [job() for _, job in found[skip:]]
        found += _ended(connection, wanted, most)
        for database in (
            runtime.failed_job_databases if wanted.state in (None, outcomes.FAILED) else ()
        ):
            query = finding.FAILED.where(*wanted.on_ended(_f)).order_by(_f.id.desc()).limit(most)
            with database.read() as other:
                rows = other.execute(query).all()
            found += [(row.since, partial(finding.failed_job, connection, row)) for row in rows]
        return [job() for _, job in sorted(found, key=lambda each: -each[0])[skip:most]]


def _queued(
    runtime: Runtime, connection: sa.Connection, wanted: JobFilter, most: int
) -> list[tuple[float, Callable[[], JobRecord]]]:
    if wanted.search:
        chunks = matching_rows(runtime, wanted)
        rows = list(islice((row for chunk in chunks for row in chunk), most))
    elif _is_found_by_id(connection, wanted):
        query = finding.QUEUED.where(*wanted.on_queued(runtime)).order_by(_c.id.desc()).limit(most)
        index = "shop_jobs_actor" if wanted.actor else "PRIMARY"
        rows = list(connection.execute(on_index(query, jobs, index)))
    else:
        rows = list(_heads_of_lanes(runtime, connection, wanted, most))
    if wanted.state in (outcomes.WAITING, outcomes.DELAYED):
        rows.sort(key=lambda row: (row.available_at, row.id))
    else:
        rows.sort(key=lambda row: -row.id)
    return [
        (row.since, partial(finding.queued_job, runtime, connection, row)) for row in rows[:most]
    ]


def _is_found_by_id(connection: sa.Connection, wanted: JobFilter) -> bool:
    """Whether to walk the ids. The other way is the index by queue and state."""
    if not (wanted.state or wanted.queue):
        return True
    if not wanted.actor:
        return False
    some = sa.select(_c.id).where(_c.actor == storable(wanted.actor, 200)).limit(_CHUNK).subquery()
    return connection.execute(sa.select(sa.func.count()).select_from(some)).scalar_one() < _CHUNK


def _heads_of_lanes(
    runtime: Runtime, connection: sa.Connection, wanted: JobFilter, most: int
) -> Iterator[Any]:
    conditions = wanted.on_queued(runtime)
    order = (_c.available_at, _c.id) if wanted.state else (_c.available_at.desc(), _c.id.desc())
    names = [runtime.queues.named(wanted.queue).row_name] if wanted.queue else None
    for name in names or distinct_values(connection, _c.queue):
        for state in _ROW_STATES[wanted.state]:
            group = (_c.queue == name, _c.state == state)
            for lane, priority in product(distinct_values(connection, _c.lane, *group), RANKS):
                line = (_c.lane == lane, _c.priority == priority)
                query = finding.QUEUED.where(*group, *line, *conditions)
                query = on_index(query.order_by(*order).limit(most), jobs, table.INDEX)
                yield from connection.execute(query).all()


def matching_rows(runtime: Runtime, wanted: JobFilter) -> Iterator[list[Any]]:
    """The queued jobs, in chunks and the newest first. So later ones are left alone."""
    query = finding.QUEUED.where(*wanted.on_queued(runtime)).order_by(_c.id.desc()).limit(_CHUNK)
    if search := wanted.search:
        runtime.modules.load()
        described = [
            name for e in registry.actors.values() if e.value.describe for name in e.value.names
        ]
        # Such a job is described here, from its body.
        is_undescribed = _c.description.is_(None) & _c.actor.in_(described)
        reason = sa.select(_r.reason).where(_r.job_id == _c.job_id).scalar_subquery()
        found = matching(
            search, _c.job_id, _c.description, sa.case((_c.has_record > 0, reason)), _c.actor
        )
        query = query.add_columns(is_undescribed.label("is_undescribed")).where(
            is_undescribed | found
        )

    def is_found(connection: sa.Connection, row: Any) -> bool:
        if not (search and row.is_undescribed):
            return True
        job = finding.queued_job(runtime, connection, row)
        return matches(search, job.id, job.description, job.reason, job.actor)

    below = 2**62
    while True:
        with finding.reading_jobs(runtime) as connection:
            if not (rows := list(connection.execute(query.where(_c.id < below)))):
                return
            below = rows[-1].id
            rows = [row for row in rows if is_found(connection, row)]
        yield rows


def _ended(
    connection: sa.Connection, wanted: JobFilter, most: int
) -> Iterator[tuple[float, Callable[[], JobRecord]]]:
    query = finding.ENDED.where(*wanted.on_ended(_r)).order_by(_r.ended_at.desc()).limit(most)
    for state in (outcomes.DONE, outcomes.CANCELLED, outcomes.FAILED):
        if wanted.state not in (None, state):
            continue
        groups = [query]
        if not (wanted.actor or wanted.queue):
            names = distinct_values(connection, _r.queue, _r.state == state)
            groups = [query.where(_r.queue == name) for name in names]
        for group in groups:
            for row in connection.execute(group.where(_r.state == state)).all():
                yield row.since, partial(finding.ended_job, row)


def count_kept(connection: sa.Connection, queue: str, cap: int) -> int:
    """Of the jobs that are done."""
    done = (_r.state == outcomes.DONE, _r.queue == queue, _r.ended_at > 0, _r.expires_at > now())
    return count_some(connection, sa.select(_r.state).where(*done), cap)


def count_in_brokers(runtime: Runtime, wanted: JobFilter) -> dict[Queue, int]:
    """Jobs that the filter might match, and that can only be counted."""
    if wanted.state not in (None, outcomes.WAITING):
        return {}
    queues = runtime.queues_named([wanted.queue] if wanted.queue else [*runtime.all_queues()])
    if known := registry.actors.get(wanted.actor or ""):
        queues = [queue for queue in queues if queue.name == known.value.queue_name]
    counts = {each: runtime.queues.broker(each).counts().waiting for each in queues if each.server}
    return {queue: count for queue, count in counts.items() if count}
