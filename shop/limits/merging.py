"""Equal jobs: one that is claimed stands for the others, and a sender can cancel them all.

Only committed rows are seen, and they go before the run begins. So the run follows the
commit of every job that it stands for.
"""

import math
from collections import defaultdict
from typing import Any

import sqlalchemy as sa

from shop.brokers.claims import RANKS, SUSPECT_CRASHES, Claim
from shop.brokers.codec import SMALL_BYTES
from shop.brokers.dsn import Queue
from shop.brokers.sql import table
from shop.db.dialects import now, on_index, update_by_id
from shop.db.tables import job_records, jobs
from shop.errors import Unreadable
from shop.host.runtime import Runtime
from shop.jobs.reading import check_arguments, read_job
from shop.limits.admission import AGAIN_SOON, Admission, forget_starts
from shop.limits.keys import UniqueKey
from shop.records import checkpoints
from shop.records.cancelling import cancel_locked, cancel_waiting, is_asked_to_stop

REPLACED_REASON = "A later job has replaced it."
ABSORBED_REASON = "An equal job ran in its place."
MOST_MERGED = 500
_c, _r = jobs.c, job_records.c
_its_record = sa.exists().where(_r.job_id == _c.job_id)
# Such a job has done a part of its work, and will do only the rest.
_has_a_cursor = _its_record.where(_r.cursor_value.is_not(None))
_follows_a_batch = _c.batch_id.is_(None) & _its_record.where(_r.batch_id.is_not(None))
_trying_since = sa.select(_r.trying_since).where(_r.job_id == _c.job_id).scalar_subquery()
_JOB = sa.select(
    *(_c.id, _c.job_id, _c.actor, _c.unique_key, _c.batch_id, _c.attempts, _c.deaths, _c.cuts),
    *(_c.priority, _c.expires_at, _trying_since.label("trying_since")),
).where(~_has_a_cursor, _c.deaths < SUSPECT_CRASHES)


def without_equals(
    runtime: Runtime, connection: sa.Connection, queue: Queue, found: Admission
) -> Admission:
    """In the claim's transaction, or another worker could claim an equal meanwhile."""
    sound = {each.row_id: each for each in found.claims if _seems_sound(runtime, queue, each)}
    merged: list[int] = []
    for batch_id, stand_ins in _stand_ins(connection, list(sound)).items():
        equals = _lock_equals(
            connection, batch_id, stand_ins, list(sound), MOST_MERGED - len(merged)
        )
        merged += [each.id for each in equals]
        for key, row in stand_ins.items():
            if others := [each for each in equals if each.unique_key == key]:
                _inherit(connection, queue, sound[row.id], [row, *others])
    cancel_locked(runtime, connection, merged, ABSORBED_REASON)
    if len(merged) < MOST_MERGED:
        forget_starts(connection, [sound[each] for each in sound.keys() & merged])
        return found._replace(claims=[each for each in found.claims if each.row_id not in merged])
    # More may wait. The worker serves its other lanes, and then goes on merging.
    forget_starts(connection, found.claims)
    table.release(connection, found.claims)
    return found._replace(claims=[], closed_for=AGAIN_SOON)


def _seems_sound(runtime: Runtime, queue: Queue, claim: Claim) -> bool:
    """A job that is on its way to the failed jobs must not take good ones with it.

    A crash here would undo the claim, and never be counted. So neither a large body nor
    an actor's own schema is tried.
    """
    if claim.crashes >= SUSPECT_CRASHES:
        return False
    try:
        if len(claim.body) <= SMALL_BYTES:
            job = read_job(runtime, queue, claim.body)
            if "schema" not in job.declared.options:
                check_arguments(runtime, job)
    except Unreadable:
        return False
    return True


def _stand_ins(connection: sa.Connection, row_ids: list[int]) -> dict[str | None, dict[str, Any]]:
    """The first claimed job of each key that will do all of the work, by batch and key.

    Jobs merge only within one batch, or outside any: a batch waits for its own, and cancels them.
    """
    query = _JOB.where(_c.id.in_(row_ids), _c.unique_key.is_not(None), ~is_asked_to_stop)
    query = query.where(_c.expires_at.is_(None) | (_c.expires_at > now()))
    rows = connection.execute(query.order_by(_c.available_at, _c.id)) if row_ids else ()
    first: dict[str | None, dict[str, Any]] = defaultdict(dict)
    for row in rows:
        first[row.batch_id].setdefault(row.unique_key, row)
    return first


def _lock_equals(
    connection: sa.Connection,
    batch_id: str | None,
    stand_ins: dict[str, Any],
    claimed: list[int],
    most: int,
) -> list[Any]:
    query = _JOB.where(
        _c.unique_key.in_(stand_ins),
        _c.id.not_in([row.id for row in stand_ins.values()]),
        _c.batch_id == batch_id,
        (_c.state <= table.READY) | _c.id.in_(claimed),
        ~_follows_a_batch,
    )
    locked = query.limit(most).with_for_update(skip_locked=True, of=jobs)
    return list(connection.execute(on_index(locked, jobs, "shop_jobs_unique_key")))


def _inherit(connection: sa.Connection, queue: Queue, claim: Claim, rows: list[Any]) -> None:
    """The first row takes the worst history. Otherwise a job that is sent often never fails."""
    worst = {
        name: max(row._mapping[name] for row in rows) for name in ("attempts", "deaths", "cuts")
    }
    if since := min((row.trying_since for row in rows if row.trying_since), default=None):
        names = {"job_id": rows[0].job_id, "queue": queue.name, "actor": rows[0].actor}
        checkpoints.note_trying_since(connection, names, since)
        worst["has_record"], claim.has_record = 1, True
    # It now does the others' work too, which must come no later, and expire no sooner.
    priority = min((row.priority for row in rows), key=RANKS.__getitem__)
    expires_at = max((row.expires_at for row in rows), key=lambda at: at or math.inf)
    if (priority, expires_at) != (claim.priority, claim.expires_at):
        claim.expires_at = expires_at
        change = update_by_id(jobs).where(_c.id == claim.row_id)
        connection.execute(change.values(priority=priority, expires_at=expires_at))
    if any(worst.values()):
        claim.attempts, claim.crashes, claim.cuts = (
            worst["attempts"],
            worst["deaths"],
            worst["cuts"],
        )
        connection.execute(update_by_id(jobs).where(_c.id == claim.row_id).values(worst))


def cancel_equals(runtime: Runtime, connection: sa.Connection, key: UniqueKey, reason: str) -> int:
    digests = key.among_queued_jobs(runtime, connection)
    # Read first and locked by id: on MySQL, a lock through this index would stop other senders.
    equals = sa.select(_c.id).where(_c.unique_key.in_(digests), _c.state <= table.READY)
    return len(cancel_waiting(runtime, connection, list(connection.scalars(equals)), reason))
