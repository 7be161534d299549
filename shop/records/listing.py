"""Listing jobs. A search apart, a page takes the same time however many jobs there are."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, product
from typing import Any, NamedTuple

import sqlalchemy as sa

from shop.brokers.claims import RANKS
from shop.brokers.dsn import Queue
from shop.brokers.sql import table
from shop.db.dialects import count_some, distinct_values, on_index, storable
from shop.db.tables import failed_jobs, job_records, jobs
from shop.host import registry
from shop.host.runtime import Runtime
from shop.jobs.outcomes import CANCELLED, DELAYED, DONE, FAILED, RUNNING, WAITING
from shop.records import finding
from shop.records.filters import JobFilter
from shop.records.finding import JobRecord

_CHUNK = 500
_c, _f, _r = jobs.c, failed_jobs.c, job_records.c
_ROW_STATES = {
    None: (*table.UNSTARTED, *table.RUNNING),
    WAITING: (*table.UNSTARTED, *table.RUNNING),
    DELAYED: table.UNSTARTED,
    RUNNING: table.RUNNING,
}
# A job's time, and how to describe it, which is done only for those that are shown.
_Found = tuple[float, Callable[[], JobRecord]]


class Listing(NamedTuple):
    jobs: list[JobRecord]
    # False if there were more jobs than the search may read.
    is_whole: bool


def list_jobs(runtime: Runtime, wanted: JobFilter, most: int, skip: int = 0) -> Listing:
    """The newest first. Only the waiting or the delayed, with no search, come as they are due."""
    with finding.reading_jobs(runtime) as connection:
        lister = _Lister(runtime, connection, wanted, most + skip)
        found = list(lister.queued()) if wanted.state in _ROW_STATES else []
        if wanted.state not in finding.IN_STATE:
            found += [*lister.ended(), *lister.failed()]
            found.sort(key=lambda each: -each[0])
        return Listing([job() for _, job in found[skip : skip + most]], lister.is_whole)


class _Lister:
    """Gives the first `most` jobs of each table."""

    def __init__(
        self, runtime: Runtime, connection: sa.Connection, wanted: JobFilter, most: int
    ) -> None:
        self.is_whole = True
        self._runtime = runtime
        self._connection = connection
        self._wanted = wanted
        self._most = most

    def queued(self) -> Iterator[_Found]:
        runtime, connection, wanted = self._runtime, self._connection, self._wanted
        conditions, by_due_time = wanted.on_queued(runtime), wanted.state in (WAITING, DELAYED)
        if wanted.search:
            chunks = matching_rows(runtime, wanted, *self._reach(connection, _c.id, conditions))
            rows = list(islice((row for chunk in chunks for row in chunk), self._most))
        elif wanted.is_a_group or not (wanted.state or wanted.queue) or self._is_a_rare_actor():
            order = (_c.available_at, _c.id) if by_due_time else (_c.id.desc(),)
            query = finding.QUEUED.where(*conditions).order_by(*order).limit(self._most)
            if not wanted.is_a_group:
                query = on_index(query, jobs, "shop_jobs_actor" if wanted.actor else "PRIMARY")
            rows = list(connection.execute(query))
        else:
            heads = self._heads_of_lines(conditions, by_due_time)
            rows = sorted(
                heads, key=lambda row: (row.available_at, row.id), reverse=not by_due_time
            )
        for row in rows[: self._most]:
            yield row.since, partial(finding.queued_job, runtime, connection, row)

    def _is_a_rare_actor(self) -> bool:
        """Its own index then leads to its jobs sooner than the one by queue and state."""
        actor = self._wanted.actor
        theirs = sa.select(_c.id).where(_c.actor == storable(actor or "", 200))
        return bool(actor) and count_some(self._connection, theirs, _CHUNK) < _CHUNK

    def _heads_of_lines(self, conditions: list[Any], by_due_time: bool) -> Iterator[Any]:
        connection, wanted = self._connection, self._wanted
        order = [each if by_due_time else each.desc() for each in (_c.available_at, _c.id)]
        names = [self._runtime.queues.named(wanted.queue).row_name] if wanted.queue else None
        for name in names or distinct_values(connection, _c.queue):
            for state in _ROW_STATES[wanted.state]:
                group = (_c.queue == name, _c.state == state)
                for lane, priority in product(distinct_values(connection, _c.lane, *group), RANKS):
                    line = (_c.lane == lane, _c.priority == priority)
                    query = finding.QUEUED.where(*group, *line, *conditions).order_by(*order)
                    yield from connection.execute(
                        on_index(query.limit(self._most), jobs, table.INDEX)
                    ).all()

    def ended(self) -> Iterator[_Found]:
        connection, wanted = self._connection, self._wanted
        for state in (DONE, CANCELLED, FAILED):
            if wanted.state not in (None, state):
                continue
            groups = [[_r.state == state, *wanted.on_records()]]
            if not (wanted.actor or wanted.queue or wanted.is_a_group):
                names = distinct_values(connection, _r.queue, _r.state == state)
                groups = [[*groups[0], _r.queue == name] for name in names]
            for group in groups:
                for row in self._newest(connection, finding.ENDED, _r.ended_at, group):
                    yield row.since, partial(finding.ended_job, row)

    def failed(self) -> Iterator[_Found]:
        is_wanted = self._wanted.state in (None, FAILED)
        for database in self._runtime.failed_job_databases if is_wanted else ():
            with database.read() as other:
                rows = self._newest(other, finding.FAILED, _f.id, self._wanted.on_failed(), _f.id)
            for row in rows:
                yield row.since, partial(finding.failed_job, self._connection, row)

    def _newest(
        self,
        connection: sa.Connection,
        query: sa.Select[Any],
        order: Any,
        conditions: list[Any],
        number: Any = None,
    ) -> list[Any]:
        if search := self._wanted.search:
            c = order.table.c
            texts = [c[name] for name in ("description", "reason", "actor", "error") if name in c]
            found = search.condition((c.job_id, c.batch_id), texts, number)
            query = query.where(*self._reach(connection, order, conditions), found)
        return list(
            connection.execute(query.where(*conditions).order_by(order.desc()).limit(self._most))
        )

    def _reach(self, connection: sa.Connection, order: Any, conditions: list[Any]) -> list[Any]:
        assert self._wanted.search
        floor = self._wanted.search.floor(connection, order, conditions)
        self.is_whole &= floor is None
        return [] if floor is None else [order >= floor]


def matching_rows(runtime: Runtime, wanted: JobFilter, *within: Any) -> Iterator[list[Any]]:
    """The queued jobs, in chunks and the newest first. So later ones are left alone."""
    query = (
        finding.QUEUED.where(*within, *wanted.on_queued(runtime))
        .order_by(_c.id.desc())
        .limit(_CHUNK)
    )
    if search := wanted.search:
        runtime.modules.load()
        described = [
            name for e in registry.actors.values() if e.value.describe for name in e.value.names
        ]
        # Such a job is described here, from its body.
        is_undescribed = _c.description.is_(None) & _c.actor.in_(described)
        reason = sa.select(_r.reason).where(_r.job_id == _c.job_id).scalar_subquery()
        texts = (_c.description, sa.case((_c.has_record > 0, reason)), _c.actor)
        query = query.add_columns(is_undescribed.label("is_undescribed")).where(
            is_undescribed | search.condition((_c.job_id, _c.batch_id), texts)
        )

    def is_found(connection: sa.Connection, row: Any) -> bool:
        if not (search and row.is_undescribed):
            return True
        job = finding.queued_job(runtime, connection, row)
        return search.matches((job.id, job.batch_id), (job.description, job.reason, job.actor))

    below, is_last = 2**62, False
    while not is_last:
        with finding.reading_jobs(runtime) as connection:
            if not (rows := list(connection.execute(query.where(_c.id < below)))):
                return
            below, is_last = rows[-1].id, len(rows) < _CHUNK
            rows = [row for row in rows if is_found(connection, row)]
        yield rows


def count_jobs_in(runtime: Runtime, wanted: JobFilter, cap: int) -> int:
    """Those that `list_jobs` would list for a filter with a state and no search."""
    with finding.reading_jobs(runtime) as connection:
        if wanted.state in finding.IN_STATE:
            return count_some(connection, sa.select(_c.id).where(*wanted.on_queued(runtime)), cap)
        kept = finding.ENDED.with_only_columns(_r.state).filter_by(state=wanted.state)
        count = count_some(connection, kept.where(*wanted.on_records()), cap)
    for database in runtime.failed_job_databases if wanted.state == FAILED else ():
        with database.read() as connection:
            count += count_some(connection, sa.select(_f.id).where(*wanted.on_failed()), cap)
    return count


def count_in_brokers(runtime: Runtime, wanted: JobFilter) -> dict[Queue, int]:
    """Jobs that the filter might match, and that can only be counted."""
    if wanted.state not in (None, WAITING) or wanted.is_a_group or wanted.since:
        return {}
    queues = runtime.queues_named([wanted.queue] if wanted.queue else [*runtime.all_queues()])
    if known := registry.actors.get(wanted.actor or ""):
        queues = [queue for queue in queues if queue.name == known.value.queue_name]
    counts = {each: runtime.queues.broker(each).counts().waiting for each in queues if each.server}
    return {queue: count for queue, count in counts.items() if count}
