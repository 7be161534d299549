"""Copying the rows of jobs that are done to their records, by the set. No body is copied."""

import time
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from shop.brokers.claims import Claim
from shop.brokers.dsn import Queue
from shop.db.dialects import Moment, among_ids, insert_missing_for, now, on_index
from shop.db.tables import job_records, jobs

# Seconds, for a job that waited in SQL, if neither `keep` nor SHOP_KEEP_DAYS says.
KEPT_BY_DEFAULT = 86400

_c = jobs.c
# A job's claim, and when it began and ended, on the monotonic clock.
Done = tuple[Claim, float, float]
# Of the queues whose rows have another name: that one, and their own.
QueueNames = tuple[tuple[str, str], ...]


def copy_done(connection: sa.Connection, done: Iterable[Done], queues: Iterable[Queue]) -> None:
    """Jobs that began and ended within the same twentieth of a second share one statement."""
    groups = defaultdict(list)
    for each in done:
        claim, started_at, ended_at = each
        groups[claim.token, int(started_at * 20), int(ended_at * 20)].append(each)
    copying = _copying(connection.dialect.name, renamed_among(queues))
    for group in groups.values():
        (claims, starts, ends), moment = zip(*group, strict=True), time.monotonic()
        values = {"ids": [each.row_id for each in claims], "holder": claims[0].token}
        values |= {"since_start": moment - max(starts), "since_end": moment - max(ends)}
        connection.execute(copying, values)


def renamed_among(queues: Iterable[Queue]) -> QueueNames:
    return tuple((each.row_name, each.name) for each in queues if each.row_name != each.name)


def record_of(c: Any, queue_names: QueueNames, since_start: Any, since_end: Any) -> dict[str, Any]:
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
def _copying(dialect: str, queue_names: QueueNames) -> sa.Insert:
    times = (sa.bindparam(name, type_=Moment) for name in ("since_start", "since_end"))
    columns = record_of(_c, queue_names, *times)
    ours = (among_ids(_c.id, "ids"), _c.token == sa.bindparam("holder"), _c.job_id.is_not(None))
    rows = on_index(sa.select(*columns.values()).where(*ours), jobs, "PRIMARY")
    return insert_missing_for(dialect, job_records).from_select(list(columns), rows)
