"""A row of `shop_jobs`: its states, the claim on it, and what its holder may do.

A claim is a lease under a random token. Whatever a holder does later matches
the id and the token, so one that stalled past its lease changes nothing.
Those who pass a connection own its transaction.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from shop.brokers.claims import SUSPECT_CRASHES, TAKE_BYTES, Claim, Line
from shop.brokers.dsn import Queue
from shop.db.database import SHORT_LOCK_WAIT, Database
from shop.db.dialects import Moment, among_ids, as_bytes, delete_by_id, now, on_index, update_by_id
from shop.db.large_bodies import append_other_pieces, first_piece
from shop.db.leases import LeaseTerms, new_token
from shop.db.tables import jobs

# A lapsed lease is in its grace.
READY, HELD, LAPSED = 0, 1, 2
# Blocked behind an earlier job with its key, or by its key's limit.
BEHIND, OVER_LIMIT = -1, -2
# The column `alone`, of a suspect whose trial has begun: with no job beside it, or with others.
_ALONE, _BESIDE_OTHERS = 1, 2
UNSTARTED = (OVER_LIMIT, BEHIND, READY)
RUNNING = (HELD, LAPSED)
INDEX = "shop_jobs_claim"
_SMALL_BODY = 8192
# Jobs that were held in a crash are taken a few at a time, or all would be in the next too.
_CRASHED_AT_ONCE = 8

_c = jobs.c
SECONDS = sa.bindparam("seconds", type_=Moment)
_listed = among_ids(_c.id, "ids")
_still_ours = _listed & (_c.token == sa.bindparam("holder"))
_unheld: dict[str, Any] = {"state": READY, "token": None, "lease_until": None, "alone": 0}
AFRESH = {"attempts": 0, "deaths": 0, "cuts": 0, "has_record": 1}

# In the order of the fields of `Claim`.
_HISTORY = (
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
_size = sa.func.length(_c.body)
_DUE_ANYWHERE = (
    sa.select(
        _c.id,
        # A large body is fetched later, once it is known to fit in the batch.
        sa.case((_size <= _SMALL_BODY, as_bytes(_c.body))),
        *_HISTORY,
    )
    .where(_c.queue == sa.bindparam("row_name"), _c.state == READY)
    .where(_c.lane == sa.bindparam("lane_name"), _c.priority == sa.bindparam("level"))
    .where(_c.available_at >= sa.bindparam("not_before", 0.0), _c.available_at <= now())
    .order_by(_c.available_at, _c.id)
    .limit(sa.bindparam("count", type_=sa.Integer, literal_execute=True))
    .with_for_update(skip_locked=True)
)
DUE = on_index(_DUE_ANYWHERE, jobs, INDEX)
_leased = {"state": HELD, "lease_until": now() + SECONDS}
_claimed = {**_leased, "token": sa.bindparam("holder"), "started_at": now()}
_HOLD = update_by_id(jobs).where(_listed).values(_claimed)
_is_small_and_sound = (_size <= _SMALL_BODY) & (_c.deaths == 0)
_due = (
    _DUE_ANYWHERE.with_only_columns(_c.id, _is_small_and_sound.label("fits"))
    .limit(sa.bindparam("most", type_=sa.Integer))
    .cte("due")
)
_ids_if_all_fit = sa.select(sa.func.array_agg(_due.c.id)).having(sa.func.every(_due.c.fits))
_HOLD_DUE = (
    sa.update(jobs)
    .where(_c.id == sa.any_(sa.cast(_ids_if_all_fit.scalar_subquery(), sa.ARRAY(sa.BigInteger))))
    # After a long wait for a lock the worker may have hung up, and this would commit all the same.
    .where(sa.text("clock_timestamp() < transaction_timestamp() + interval '1 second'"))
    .values(_claimed)
    .returning(_c.body, _c.id, *_HISTORY)
)
_CHOSEN = on_index(_DUE_ANYWHERE.where(_listed), jobs, "PRIMARY")
_LOCK = on_index(sa.select(_c.id).where(_still_ours).with_for_update(), jobs, "PRIMARY")
HELD_ROW = sa.select(_c.id).filter_by(id=sa.bindparam("row_id"), token=sa.bindparam("holder"))
_RENEW = update_by_id(jobs).where(_still_ours).values(_leased)
_FINISH = delete_by_id(jobs).where(_still_ours)
_RELEASE = update_by_id(jobs).where(_still_ours).values(_unheld)


def claim_due(
    connection: sa.Connection,
    row_name: str,
    limit: int,
    terms: LeaseTerms,
    line: Line,
    not_before: float = 0,
    *,
    among: Sequence[int] | None = None,
) -> list[Claim]:
    """Lock the due rows of the queue that is stored as `row_name`, and lease them under one token.

    Flow control gives the ids of those that it has chosen as `among`.
    """
    token = new_token()
    due = DUE
    if among is not None:
        if not among:
            return []
        due, limit = _CHOSEN, len(among)
    values = {
        "ids": among,
        "row_name": row_name,
        "lane_name": line.lane,
        "level": line.priority,
        "count": limit,
        "not_before": not_before,
    }
    rows = connection.execute(due, values)
    claims = []
    room, crashed = TAKE_BYTES, 0
    for row_id, body, *history in rows.all():
        if body is None:
            body = connection.scalar(sa.select(as_bytes(_c.body)).where(_c.id == row_id))
        claims.append(claim := Claim(body, token, row_id, *history))
        claim.lane = line.lane
        room -= len(body)
        crashed += claim.crashes > 0
        if room <= 0 or crashed == _CRASHED_AT_ONCE:
            break
    _apply(connection, _HOLD, claims, seconds=terms.length)
    return claims


def claim_in_one_trip(
    database: Database, row_name: str, limit: int, terms: LeaseTerms, line: Line, not_before: float
) -> list[Claim]:
    """Plain jobs on PostgreSQL. Nothing, if one is large or was in a crash: see `claim_due`."""
    if database.engine.dialect.name != "postgresql":
        return []
    token = new_token()
    values = {"row_name": row_name, "lane_name": "", "most": limit, "not_before": not_before}
    values |= {"level": line.priority, "holder": token, "seconds": terms.length}
    answer = database.in_one_trip(_HOLD_DUE, values)
    claims = [Claim(bytes(row[0]), token, *row[1:]) for row in (answer.rows if answer else ())]
    return sorted(claims, key=attrgetter("due_at", "row_id"))


def lock_held(connection: sa.Connection, claims: Sequence[Claim]) -> set[Claim]:
    """Those that are still ours. They stay so until the transaction ends."""
    held = {
        (row_id, token)
        for token, ids in _by_token(claims)
        for row_id in connection.scalars(_LOCK, {"ids": ids, "holder": token})
    }
    return {claim for claim in claims if (claim.row_id, claim.token) in held}


def renew(connection: sa.Connection, claims: Iterable[Claim], terms: LeaseTerms) -> int:
    return _apply(connection, _RENEW, claims, seconds=terms.length)


def note_progress(connection: sa.Connection, claim: Claim, progress: str) -> None:
    _apply(connection, update_by_id(jobs).where(_still_ours).values(progress=progress), [claim])


def count_afresh(connection: sa.Connection, claim: Claim) -> None:
    """For a job that has got further since it last failed."""
    _apply(connection, update_by_id(jobs).where(_still_ours).values(AFRESH), [claim])


def is_held(connection: sa.Connection, claim: Claim) -> bool:
    return connection.scalar(HELD_ROW, {"row_id": claim.row_id, "holder": claim.token}) is not None


def finish(connection: sa.Connection, claims: Iterable[Claim]) -> int:
    return _apply(connection, _FINISH, claims)


def delete_locked(connection: sa.Connection, row_ids: Sequence[int]) -> None:
    connection.execute(delete_by_id(jobs).where(_listed), {"ids": row_ids})


def release(connection: sa.Connection, claims: Iterable[Claim]) -> int:
    """Hand back jobs that were not started. They keep their place in the queue."""
    return _apply(connection, _RELEASE, claims)


def reschedule(
    connection: sa.Connection, claim: Claim, delay: float | None, changes: Mapping[str, Any]
) -> bool:
    due = {} if delay is None else {"available_at": now() + delay}
    body = changes.get("body", b"")
    begun = {"body": first_piece(connection, body)} if body else {}
    if not _apply(connection, _RELEASE.values({**due, **changes, **begun}), [claim]):
        return False
    append_other_pieces(connection, jobs, claim.row_id, body)
    return True


def claim_for_trial(
    connection: sa.Connection, row_id: int, token: int, terms: LeaseTerms
) -> list[Claim]:
    """The job, if that claim still holds. Its second trial has no job beside it."""
    begin = _RENEW.values(alone=sa.case((_c.alone == 0, _BESIDE_OTHERS), else_=_ALONE))
    if not _apply(connection, begin, [Claim(b"", token, row_id)], seconds=terms.length):
        return []
    row = connection.execute(
        sa.select(as_bytes(_c.body), *_HISTORY, _c.lane).where(_c.id == row_id)
    ).one()
    return [Claim(row[0], token, row_id, *row[1:])]


def recover(connection: sa.Connection, row_name: str, terms: LeaseTerms) -> None:
    """Move each lease that has run out one step on: to its grace, or back to the queue."""
    expired = (
        sa.select(_c.id, _c.state)
        .where(_c.queue == row_name, _c.state > READY, _c.lease_until <= now())
        .with_for_update(skip_locked=True)
    )
    rows = connection.execute(on_index(expired, jobs, INDEX)).all()
    crashes = sa.case(
        # Any job may have killed a whole container, unless the suspect was alone in it.
        ((_c.deaths == SUSPECT_CRASHES) & (_c.alone != _ALONE), _c.deaths),
        else_=_c.deaths + 1,
    )
    change = update_by_id(jobs).where(_listed)
    if ids := [row.id for row in rows if row.state != LAPSED]:
        lapse = change.values(state=LAPSED, lease_until=now() + terms.grace)
        connection.execute(lapse, {"ids": ids})
    if ids := [row.id for row in rows if row.state == LAPSED]:
        # MySQL assigns from left to right, so `deaths` must be reckoned before `alone` is reset.
        kept = {"alone": sa.case((_c.alone == _BESIDE_OTHERS, _c.alone), else_=0)}
        requeue = change.ordered_values(("deaths", crashes), *(_unheld | kept).items())
        connection.execute(requeue, {"ids": ids})


def _apply(
    connection: sa.Connection, statement: sa.Executable, claims: Iterable[Claim], **values: Any
) -> int:
    return sum(
        connection.execute(statement, {"ids": ids, "holder": token, **values}).rowcount
        for token, ids in _by_token(claims)
    )


def _by_token(claims: Iterable[Claim]) -> Iterator[tuple[int, list[int]]]:
    groups = defaultdict(list)
    for claim in claims:
        groups[claim.token].append(claim.row_id)
    return iter(groups.items())


def renew_leases(database: Database, held: Iterable[tuple[Queue, Claim]]) -> None:
    by_queue: dict[Queue, list[Claim]] = {}
    for queue, claim in held:
        by_queue.setdefault(queue, []).append(claim)

    def renew_all(connection: sa.Connection) -> None:
        for queue, claims in by_queue.items():
            renew(connection, claims, queue.terms)

    if by_queue:
        database.atomically(renew_all, SHORT_LOCK_WAIT)
