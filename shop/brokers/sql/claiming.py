"""Taking due jobs from `shop_jobs`: lock their rows, and lease them under a random token."""

from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from shop.brokers.claims import TAKE_BYTES, Claim, Line
from shop.brokers.sql.table import INDEX, LEASED, READY, begin_a_trial
from shop.db.dialects import among_ids, as_bytes, now, on_index, update_by_id
from shop.db.leases import LeaseTerms, new_token
from shop.db.tables import jobs

_SMALL_BODY = 8192
# Jobs that were held in a crash are taken a few at a time, or all would be in the next too.
_CRASHED_AT_ONCE = 8

_c = jobs.c
# In the order of the fields of `Claim`, after its body, token and id.
FIELDS = (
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
    # Only a job that may expire needs the time of its claim.
    sa.case((_c.expires_at.is_not(None), now())),
)
IS_SMALL = sa.func.length(_c.body) <= _SMALL_BODY
LOCK_DUE = (
    # A large body is fetched later, once it is known to fit in the batch.
    sa.select(_c.id, sa.case((IS_SMALL, as_bytes(_c.body))), *FIELDS)
    .where(_c.queue == sa.bindparam("row_name"), _c.state == READY)
    .where(_c.lane == sa.bindparam("lane_name"), _c.priority == sa.bindparam("level"))
    .where(_c.available_at >= sa.bindparam("not_before", 0.0), _c.available_at <= now())
    .order_by(_c.available_at, _c.id)
    .limit(sa.bindparam("count", type_=sa.Integer, literal_execute=True))
    .with_for_update(skip_locked=True)
)
DUE = on_index(LOCK_DUE, jobs, INDEX)
_CHOSEN = on_index(LOCK_DUE.where(among_ids(_c.id, "ids")), jobs, "PRIMARY")
CLAIMED = {**LEASED, "token": sa.bindparam("holder"), "started_at": now()}
_LEASE = update_by_id(jobs).where(among_ids(_c.id, "ids")).values(CLAIMED)


def claim_due(
    connection: sa.Connection,
    row_name: str,
    limit: int,
    terms: LeaseTerms,
    line: Line,
    not_before: float = 0,
) -> list[Claim]:
    """Lock the oldest due rows of the queue `row_name`, past any that are locked, and lease them.

    `line` is the part of the queue to look in, such as the plain jobs of one priority.
    """
    rows = connection.execute(DUE, parameters_for(row_name, line, not_before) | {"count": limit})
    return _lease(connection, rows.all(), line, terms)


def _lease(
    connection: sa.Connection, rows: Sequence[Any], line: Line, terms: LeaseTerms
) -> list[Claim]:
    token = new_token()
    claims = list(_claims_that_fit(connection, rows, line.lane, token))
    if ids := [each.row_id for each in claims]:
        connection.execute(_LEASE, {"ids": ids, "holder": token, "seconds": terms.length})
    return claims


def _claims_that_fit(
    connection: sa.Connection, rows: Sequence[Any], lane: str, token: int
) -> Iterator[Claim]:
    """As many of the locked rows as one worker should take."""
    size = crashed = 0
    for row_id, body, *fields in rows:
        if body is None:
            # A large body, which the query has left out.
            body = connection.scalar(sa.select(as_bytes(_c.body)).where(_c.id == row_id))
        claim = Claim(body, token, row_id, *fields)
        claim.lane = lane
        yield claim
        size += len(body)
        crashed += claim.crashes > 0
        if size >= TAKE_BYTES or crashed == _CRASHED_AT_ONCE:
            return


def claim_chosen(
    connection: sa.Connection, row_name: str, row_ids: Sequence[int], terms: LeaseTerms, line: Line
) -> list[Claim]:
    """Those that flow control has chosen, as far as they are still due."""
    wanted = parameters_for(row_name, line, 0) | {"ids": row_ids, "count": len(row_ids)}
    rows = connection.execute(_CHOSEN, wanted).all() if row_ids else []
    return _lease(connection, rows, line, terms)


def parameters_for(row_name: str, line: Line, not_before: float) -> dict[str, Any]:
    place = {"row_name": row_name, "lane_name": line.lane, "level": line.priority}
    return place | {"not_before": not_before}


def claim_for_trial(
    connection: sa.Connection, row_id: int, token: int, terms: LeaseTerms
) -> list[Claim]:
    """A suspect, for the child process that tries it, if its parent's claim still holds."""
    if not begin_a_trial(connection, Claim(b"", token, row_id), terms):
        return []
    query = sa.select(as_bytes(_c.body), *FIELDS, _c.lane).where(_c.id == row_id)
    body, *fields = connection.execute(query).one()
    return [Claim(body, token, row_id, *fields)]
