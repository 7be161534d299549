"""Copying the rows of jobs that are done to their records, by the set. No body is copied."""

import time
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from shop.brokers.claims import Claim
from shop.brokers.dsn import Queue
from shop.db.database import Database
from shop.db.dialects import Moment, among_ids, insert_missing_for, now, on_index
from shop.db.tables import job_records, jobs

# Seconds, for a job that waited in SQL, if neither `keep` nor SHOP_KEEP_DAYS says.
KEPT_BY_DEFAULT = 86400

_c = jobs.c
# Of the queues whose rows have another name: that one, and their own.
_Names = tuple[tuple[str, str], ...]


def copy_done(
    connection: sa.Connection,
    claims: Sequence[Claim],
    queues: Iterable[Queue],
    started_at: float,
    ended_at: float,
) -> None:
    """The claims have one token, and the times are on the monotonic clock."""
    moment = time.monotonic()
    values = {"ids": [each.row_id for each in claims], "holder": claims[0].token}
    values |= {"since_start": moment - started_at, "since_end": moment - ended_at}
    connection.execute(_copying(connection.dialect.name, _renamed(queues)), values)


def finish_in_one_trip(
    database: Database, done: Sequence[tuple[Claim, float, float]], queues: Iterable[Queue]
) -> set[tuple[int, int]]:
    """On PostgreSQL: delete those rows, and copy each that has its times. Gives ids and tokens."""
    if database.engine.dialect.name != "postgresql":
        return set()
    moment = time.monotonic()
    # As texts, since the driver is slow to bind a list.
    values = {
        "ids": ",".join([str(claim.row_id) for claim, _, _ in done]),
        "tokens": ",".join([str(claim.token) for claim, _, _ in done]),
        "starts": ",".join([f"{moment - at:.4f}" if at else "NULL" for _, at, _ in done]),
        "ends": ",".join([f"{moment - at:.4f}" if at else "NULL" for _, _, at in done]),
    }
    answer = database.in_one_trip(_moving(_renamed(queues)), values)
    return set(map(tuple, answer.rows)) if answer else set()


def _renamed(queues: Iterable[Queue]) -> _Names:
    return tuple((each.row_name, each.name) for each in queues if each.row_name != each.name)


def _record_of(c: Any, queue_names: _Names, since_start: Any, since_end: Any) -> dict[str, Any]:
    return {
        **{name: c[name] for name in ("job_id", "actor", "priority", "batch_id")},
        "queue": sa.case(dict(queue_names), value=c.queue, else_=c.queue)
        if queue_names
        else c.queue,
        "description": sa.func.coalesce(c.description, c.actor),
        "state": sa.literal("done"),
        "attempts": c.attempts + 1,
        "sent_at": c.queued_at,
        "started_at": now() - since_start,
        "ended_at": now() - since_end,
        "expires_at": now() + KEPT_BY_DEFAULT,
    }


@lru_cache(maxsize=32)
def _copying(dialect: str, queue_names: _Names) -> sa.Insert:
    times = (sa.bindparam(name, type_=Moment) for name in ("since_start", "since_end"))
    columns = _record_of(_c, queue_names, *times)
    ours = (among_ids(_c.id, "ids"), _c.token == sa.bindparam("holder"), _c.job_id.is_not(None))
    rows = on_index(sa.select(*columns.values()).where(*ours), jobs, "PRIMARY")
    return insert_missing_for(dialect, job_records).from_select(list(columns), rows)


@lru_cache(maxsize=32)
def _moving(queue_names: _Names) -> sa.Select[Any]:
    def array(name: str, kind: Any) -> Any:
        # In a subquery: if the planner could count them, it would scan the whole table.
        listed = sa.func.string_to_array(sa.bindparam(name, type_=sa.Text), ",", "NULL")
        return sa.select(sa.cast(listed, sa.ARRAY(kind))).scalar_subquery()

    arrays = [array(name, sa.BigInteger) for name in ("ids", "tokens")]
    arrays += [array(name, sa.Double) for name in ("starts", "ends")]
    given = (
        sa.func.unnest(*arrays)
        .table_valued("id", "token", "since_start", "since_end")
        .render_derived()
    )
    kept = [each for each in _c if each.name != "body"]
    ours = sa.delete(jobs).where(_c.id == given.c.id, _c.token == given.c.token)
    ended = ours.returning(*kept, given.c.since_start, given.c.since_end).cte("ended")
    columns = _record_of(ended.c, queue_names, ended.c.since_start, ended.c.since_end)
    rows = sa.select(*columns.values()).where(
        ended.c.since_end.is_not(None), ended.c.job_id.is_not(None)
    )
    copying = insert_missing_for("postgresql", job_records).from_select(list(columns), rows)
    return sa.select(ended.c.id, ended.c.token).add_cte(copying.cte("copied"))
