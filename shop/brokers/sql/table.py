"""A row of `shop_jobs`: its states, and what the holder of its claim may do.

A claim is a lease under a random token. Whatever a holder does later matches
the id and the token, so one that stalled past its lease changes nothing.
Those who pass a connection own its transaction.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from shop.brokers.claims import SUSPECT_CRASHES, Claim
from shop.brokers.dsn import Queue
from shop.db.database import SHORT_LOCK_WAIT, Database
from shop.db.dialects import Moment, among_ids, delete_by_id, now, on_index, update_by_id
from shop.db.large_bodies import append_other_pieces, first_piece
from shop.db.leases import LeaseTerms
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

_c = jobs.c
SECONDS = sa.bindparam("seconds", type_=Moment)
_listed = among_ids(_c.id, "ids")
_still_ours = _listed & (_c.token == sa.bindparam("holder"))
_unheld: dict[str, Any] = {"state": READY, "token": None, "lease_until": None, "alone": 0}
AFRESH = {"attempts": 0, "deaths": 0, "cuts": 0, "has_record": 1}

LEASED = {"state": HELD, "lease_until": now() + SECONDS}
_LOCK = on_index(sa.select(_c.id).where(_still_ours).with_for_update(), jobs, "PRIMARY")
HELD_ROW = sa.select(_c.id).filter_by(id=sa.bindparam("row_id"), token=sa.bindparam("holder"))
_RENEW = update_by_id(jobs).where(_still_ours).values(LEASED)
_FINISH = delete_by_id(jobs).where(_still_ours)
_RELEASE = update_by_id(jobs).where(_still_ours).values(_unheld)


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


def begin_a_trial(connection: sa.Connection, claim: Claim, terms: LeaseTerms) -> bool:
    """False if that claim no longer holds. A suspect's second trial has no job beside it."""
    begin = _RENEW.values(alone=sa.case((_c.alone == 0, _BESIDE_OTHERS), else_=_ALONE))
    return bool(_apply(connection, begin, [claim], seconds=terms.length))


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
