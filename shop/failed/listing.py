"""Finding failed jobs. A search apart, a page takes the same time however many there are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import sqlalchemy as sa

from shop.db.dialects import as_bytes, distinct_values, storable
from shop.db.tables import failed_jobs
from shop.errors import Unreadable
from shop.host import registry
from shop.host.runtime import Runtime
from shop.jobs.reading import read_again
from shop.jobs.reasons import UNREADABLE_PREFIX
from shop.records.searching import Search
from shop.texts import with_wording

# Pages count this far, and say "more than" beyond it.
COUNT_CAP = 1000
CHUNK = 200
_MOST_ACTORS = 2000

_c = failed_jobs.c
_SHOWN = sa.select(
    _c.id, _c.queue, _c.actor, _c.description, _c.reason, _c.attempts, _c.failed_at, _c.cause
)
# Fifty mails with attachments are not fetched to draw a page.
_small_body = sa.case((sa.func.length(_c.body) < 16384, as_bytes(_c.body))).label("small_body")


@dataclass(frozen=True)
class Selection:
    ids: Sequence[int] | None = None
    queue: str | None = None
    actor: str | None = None
    cause: str | None = None
    search: Search | None = None
    # The highest id to include: the page, or what had failed when a command started.
    up_to: int | None = None
    # The highest to leave out.
    after: int | None = None
    batch: str | None = None
    replay: str | None = None
    # Seconds since 1970.
    since: float | None = None

    def conditions(self) -> list[Any]:
        exact = {_c.queue: self.queue, _c.actor: self.actor, _c.cause: self.cause}
        exact |= {_c.batch_id: self.batch, _c.replay_id: self.replay}
        found: list[Any] = [column == storable(text, 200) for column, text in exact.items() if text]
        if self.ids is not None:
            found.append(_c.id.in_([each for each in self.ids if 0 < each < 2**63]))
        if self.up_to is not None:
            found.append(_c.id <= max(0, min(self.up_to, 2**62)))
        if self.after is not None:
            found.append(_c.id > max(0, min(self.after, 2**62)))
        if self.since:
            found.append(_c.failed_at >= self.since)
        if self.search:
            texts = (_c.description, _c.reason, _c.actor, _c.error)
            found.append(self.search.condition((_c.job_id, _c.batch_id), texts, _c.id))
        return found


def within_reach(runtime: Runtime, selection: Selection) -> Selection:
    """With `after` set, if there are more failed jobs than its search may read."""
    if not selection.search:
        return selection
    others = replace(selection, search=None).conditions()
    with runtime.failure_database.read() as connection:
        return replace(selection, after=selection.search.floor(connection, _c.id, others))


@dataclass(frozen=True)
class FailedRow:
    id: int
    queue: str
    actor: str
    description: str
    reason: str
    attempts: int
    failed_at: datetime
    cause: str
    replayable: bool
    job_id: str
    # Its `on_failure` job was sent.
    handled: bool
    # The dotted name of its exception's class.
    error: str | None


def list_failed(runtime: Runtime, selection: Selection, most: int) -> list[FailedRow]:
    with runtime.failure_database.read() as connection:
        return _newest(runtime, connection, selection.conditions(), most)


def _newest(
    runtime: Runtime, connection: sa.Connection, conditions: list[Any], most: int
) -> list[FailedRow]:
    query = _SHOWN.add_columns(_small_body, _c.job_id, _c.handled, _c.wordings, _c.error).where(
        *conditions
    )
    return [
        FailedRow(
            row.id,
            row.queue,
            row.actor,
            with_wording(row.description, row.wordings),
            with_wording(row.reason, row.wordings),
            row.attempts,
            failed_at=datetime.fromtimestamp(row.failed_at, UTC),
            cause=row.cause,
            replayable=_is_replayable(runtime, connection, row),
            job_id=row.job_id,
            handled=was_handled(runtime, row),
            error=row.error,
        )
        for row in connection.execute(query.order_by(_c.id.desc()).limit(most)).all()
    ]


def was_handled(runtime: Runtime, row: sa.Row[Any]) -> bool:
    if row.handled is not None:
        return bool(row.handled)
    # An earlier release did not note it, and sent one for any job that it could read.
    runtime.modules.load()
    known = registry.actors.named(row.actor)
    return bool(known and known.value.on_failure and not row.reason.startswith(UNREADABLE_PREFIX))


def _is_replayable(runtime: Runtime, connection: sa.Connection, row: sa.Row[Any]) -> bool:
    if (body := row.small_body) is None:
        # The replay itself checks the arguments of a large job.
        if not row.reason.startswith(UNREADABLE_PREFIX):
            runtime.modules.load()
            entry = registry.actors.named(row.actor)
            return entry is not None and not runtime.modules.refusal(row.actor, entry.python_module)
        body = connection.scalar(sa.select(as_bytes(_c.body)).where(_c.id == row.id)) or b""
    try:
        read_again(runtime, row.queue, body)
    except Unreadable:
        return False
    return True


def numbers_of(runtime: Runtime, job_id: str) -> list[int]:
    """Usually one. A job that a broker delivered twice may have failed twice."""
    with runtime.failure_database.read() as connection:
        return list(connection.scalars(sa.select(_c.id).where(_c.job_id == job_id)))


def private_details(runtime: Runtime, number: int) -> tuple[bytes, str]:
    """The body and the exception, which only `shop failed show ID -vv` may print."""
    with runtime.failure_database.read() as connection:
        query = sa.select(as_bytes(_c.body), _c.exception).where(_c.id == number)
        body, exception = connection.execute(query).first() or (b"", "")
    return body, exception


def count_failed(runtime: Runtime, selection: Selection, cap: int | None = None) -> int:
    with runtime.failure_database.read() as connection:
        return _count(connection, selection.conditions(), cap)


def _count(connection: sa.Connection, conditions: list[Any], cap: int | None) -> int:
    rows = sa.select(_c.id).where(*conditions).limit(cap and cap + 1).subquery()
    return connection.execute(sa.select(sa.func.count()).select_from(rows)).scalar_one()


def newest_failure(runtime: Runtime) -> tuple[int, float]:
    """The last id and its time, or zeros."""
    with runtime.failure_database.read() as connection:
        row = connection.execute(sa.select(_c.id, _c.failed_at).order_by(_c.id.desc()).limit(1))
        number, failed_at = row.first() or (0, 0.0)
    return number, failed_at


def chunks_of(runtime: Runtime, selection: Selection) -> Iterator[list[int]]:
    """The ids that had failed when this began, oldest first. Later failures are left alone."""
    if selection.up_to is None:
        selection = replace(selection, up_to=newest_failure(runtime)[0])
    query = sa.select(_c.id).where(*selection.conditions()).order_by(_c.id).limit(CHUNK)
    ids = [0]
    while True:
        with runtime.failure_database.read() as connection:
            ids = list(connection.scalars(query.where(_c.id > ids[-1])))
        if not ids:
            return
        yield ids


def failed_actors(runtime: Runtime) -> list[str]:
    with runtime.failure_database.read() as connection:
        return list(islice(distinct_values(connection, _c.actor), _MOST_ACTORS))


def group_by_cause(
    runtime: Runtime, selection: Selection, most: int, skip: int
) -> list[tuple[FailedRow, int]]:
    """The newest job of each cause, with a capped count."""
    conditions = selection.conditions()
    groups: list[tuple[FailedRow, int]] = []
    with runtime.failure_database.read() as connection:
        for cause in islice(distinct_values(connection, _c.cause, *conditions), skip, skip + most):
            within = [_c.cause == cause, *conditions]
            for newest in _newest(runtime, connection, within, 1):
                groups.append((newest, _count(connection, within, COUNT_CAP)))
    return groups
