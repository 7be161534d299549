"""Taking due jobs from `shop_jobs`: lock their rows, and lease them under a random token."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from shop.brokers.claims import TAKE_BYTES, Claim, Line
from shop.brokers.sql.table import INDEX, LEASED, READY, begin_a_trial
from shop.db.database import Database
from shop.db.dialects import among_ids, as_bytes, now, on_index, update_by_id
from shop.db.leases import LeaseTerms, new_token
from shop.db.tables import jobs

_SMALL_BODY = 8192
# Jobs that were held in a crash are taken a few at a time, or all would be in the next too.
_CRASHED_AT_ONCE = 8

_c = jobs.c
# In the order of the fields of `Claim`, after its body, token and id.
_FIELDS = (
    _c.origin,
    _c.attempts,
    _c.deaths,
    _c.queued_at,
    _c.cuts,
    _c.available_at,
    _c.has_record,
    _c.order_key,
    _c.limit_key,
    _c.batch_id,
    _c.alone,
    _c.priority,
    _c.expires_at,
    now(),
)
_is_small = sa.func.length(_c.body) <= _SMALL_BODY
_LOCK_DUE = (
    # A large body is fetched later, once it is known to fit in the batch.
    sa.select(_c.id, sa.case((_is_small, as_bytes(_c.body))), *_FIELDS)
    .where(_c.queue == sa.bindparam("row_name"), _c.state == READY)
    .where(_c.lane == sa.bindparam("lane_name"), _c.priority == sa.bindparam("level"))
    .where(_c.available_at >= sa.bindparam("not_before", 0.0), _c.available_at <= now())
    .order_by(_c.available_at, _c.id)
    .limit(sa.bindparam("count", type_=sa.Integer, literal_execute=True))
    .with_for_update(skip_locked=True)
)
DUE = on_index(_LOCK_DUE, jobs, INDEX)
_CHOSEN = on_index(_LOCK_DUE.where(among_ids(_c.id, "ids")), jobs, "PRIMARY")
_claimed = {**LEASED, "token": sa.bindparam("holder"), "started_at": now()}
_LEASE = update_by_id(jobs).where(among_ids(_c.id, "ids")).values(_claimed)


def claim_due(
    connection: sa.Connection,
    row_name: str,
    limit: int,
    terms: LeaseTerms,
    line: Line,
    not_before: float = 0,
) -> list[Claim]:
    """Up to `limit` due jobs of one queue, the oldest first. Other workers' rows are skipped."""
    rows = connection.execute(DUE, _wanted(row_name, line, not_before) | {"count": limit})
    return _lease(connection, rows.all(), line, terms)


def claim_chosen(
    connection: sa.Connection, row_name: str, row_ids: Sequence[int], terms: LeaseTerms, line: Line
) -> list[Claim]:
    """Those that flow control has chosen, as far as they are still due."""
    wanted = _wanted(row_name, line, 0) | {"ids": row_ids, "count": len(row_ids)}
    rows = connection.execute(_CHOSEN, wanted).all() if row_ids else []
    return _lease(connection, rows, line, terms)


def _wanted(row_name: str, line: Line, not_before: float) -> dict[str, Any]:
    place = {"row_name": row_name, "lane_name": line.lane, "level": line.priority}
    return place | {"not_before": not_before}


def _lease(
    connection: sa.Connection, rows: Sequence[Any], line: Line, terms: LeaseTerms
) -> list[Claim]:
    """Lease the locked rows under one token, as many as one worker should take."""
    token, claims = new_token(), []
    size = crashed = 0
    for row_id, body, *fields in rows:
        if body is None:
            # A large body, which the query has left out.
            body = connection.scalar(sa.select(as_bytes(_c.body)).where(_c.id == row_id))
        claims.append(claim := Claim(body, token, row_id, *fields))
        claim.lane = line.lane
        size += len(body)
        crashed += claim.crashes > 0
        if size >= TAKE_BYTES or crashed == _CRASHED_AT_ONCE:
            break
    if ids := [each.row_id for each in claims]:
        connection.execute(_LEASE, {"ids": ids, "holder": token, "seconds": terms.length})
    return claims


_due = (
    _LOCK_DUE.with_only_columns(_c.id, (_is_small & (_c.deaths == 0)).label("fits"))
    .limit(sa.bindparam("most", type_=sa.Integer))
    .cte("due")
)
_ids_if_all_fit = sa.select(sa.func.array_agg(_due.c.id)).having(sa.func.every(_due.c.fits))
_LOCK_AND_LEASE = (
    sa.update(jobs)
    .where(_c.id == sa.any_(sa.cast(_ids_if_all_fit.scalar_subquery(), sa.ARRAY(sa.BigInteger))))
    # After a long wait for a lock the worker may have hung up, and this would commit all the same.
    .where(sa.text("clock_timestamp() < transaction_timestamp() + interval '1 second'"))
    .values(_claimed)
    .returning(_c.body, _c.id, *_FIELDS)
)


def claim_in_one_trip(
    database: Database, row_name: str, limit: int, terms: LeaseTerms, line: Line, not_before: float
) -> list[Claim]:
    """`claim_due` as one statement of PostgreSQL. Nothing, if a job is large or was in a crash."""
    if database.engine.dialect.name != "postgresql":
        return []
    token = new_token()
    lease = {"most": limit, "holder": token, "seconds": terms.length}
    answer = database.in_one_trip(_LOCK_AND_LEASE, _wanted(row_name, line, not_before) | lease)
    claims = [Claim(bytes(row[0]), token, *row[1:]) for row in (answer.rows if answer else ())]
    return sorted(claims, key=attrgetter("due_at", "row_id"))


def claim_for_trial(
    connection: sa.Connection, row_id: int, token: int, terms: LeaseTerms
) -> list[Claim]:
    """A suspect, for the child process that tries it, if its parent's claim still holds."""
    if not begin_a_trial(connection, Claim(b"", token, row_id), terms):
        return []
    query = sa.select(as_bytes(_c.body), *_FIELDS, _c.lane).where(_c.id == row_id)
    body, *fields = connection.execute(query).one()
    return [Claim(body, token, row_id, *fields)]
