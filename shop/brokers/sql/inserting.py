"""Writing new jobs to `shop_jobs`. Those who pass a connection own its transaction."""

from collections.abc import Sequence
from functools import cache
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from shop.brokers.claims import Outgoing
from shop.brokers.codec import actor_named_in, job_id_in
from shop.brokers.sql.table import BEHIND, OVER_LIMIT, READY, SECONDS
from shop.db.bulk import insert_rows
from shop.db.database import Database
from shop.db.dialects import insert_missing, now, read_clock
from shop.db.large_bodies import LARGEST_WRITE, insert_with_body
from shop.db.tables import jobs


def _row(row_name: str, job: Outgoing) -> dict[str, Any]:
    return {
        "queue": row_name,
        "body": job.body,
        "lane": job.lane,
        "unique_key": job.unique_key,
        "order_key": job.order_key,
        "limit_key": job.limit_key,
        "keyed_by": job.keyed_by,
        "batch_id": job.batch_id,
        "description": job.description,
        "priority": job.priority,
        **({"job_id": job.id, "actor": job.actor} if job.actor else labels_of(job.body)),
    }


def _insert_one(row_name: str, job: Outgoing) -> tuple[sa.Insert, dict[str, Any]]:
    """Without the columns that it leaves empty, as each parameter takes the driver time."""
    row = {name: value for name, value in _row(row_name, job).items() if value}
    return _insert_of(*row), row | {"body": job.body, "seconds": job.delay}


@cache
def _insert_of(*names: str) -> sa.Insert:
    given: dict[str, Any] = {name: sa.bindparam(name) for name in (*names, "body")}
    return sa.insert(jobs).values(available_at=now() + SECONDS, queued_at=now(), **given).inline()


def labels_of(body: bytes) -> dict[str, str]:
    return {"job_id": job_id_in(body), "actor": actor_named_in(body)}


def _is_one_statement(batch: Sequence[Outgoing]) -> bool:
    job, *others = batch
    return not (
        others or job.at or job.expires_in or job.expires_at or len(job.body) > LARGEST_WRITE
    )


def send(database: Database, row_name: str, batch: Sequence[Outgoing]) -> None:
    """Insert and commit."""
    if _is_one_statement(batch):
        database.commit_one(*_insert_one(row_name, batch[0]))
    else:
        database.atomically(lambda connection: insert(connection, row_name, batch))


def insert(connection: sa.Connection, row_name: str, batch: Sequence[Outgoing]) -> None:
    if _is_one_statement(batch):
        connection.execute(*_insert_one(row_name, batch[0]))
        return
    # With plain values in place of the clock, the batch can be one statement.
    moment = read_clock(connection)
    small: list[dict[str, Any]] = []
    keys = set()
    for job in batch:
        due_at = max(moment + job.delay, job.at)
        row = _row(row_name, job) | {"available_at": due_at, "queued_at": moment}
        row["expires_at"] = due_at + job.expires_in if job.expires_in else job.expires_at or None
        # It commits with the first of its key, which is sure to wake it.
        key = job.order_key or job.limit_key
        row["state"] = READY if key not in keys else BEHIND if job.order_key else OVER_LIMIT
        keys |= {key} - {None}
        if len(job.body) > LARGEST_WRITE:
            # Those before it go first, as ids give the order.
            _insert_many(connection, small)
            small = []
            insert_with_body(connection, sa.insert(jobs), row)
        else:
            small.append(row)
    _insert_many(connection, small)


def _insert_many(connection: sa.Connection, rows: Sequence[dict[str, Any]]) -> None:
    """As for one job, without the columns that all of them leave empty."""
    if rows:
        names = [name for name in rows[0] if name == "body" or any(map(itemgetter(name), rows))]
        insert_rows(connection, jobs, [{name: row[name] for name in names} for row in rows])


def insert_once(
    connection: sa.Connection, row_name: str, origin: str | None, **values: Any
) -> int | None:
    """Receive a job from another store. None if an earlier try has brought it already."""
    row = {"queue": row_name, "origin": origin, "available_at": now(), "queued_at": now()}
    return insert_with_body(
        connection, insert_missing(connection, jobs), row | labels_of(values["body"]) | values
    )
