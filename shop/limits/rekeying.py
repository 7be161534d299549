"""Making an actor's stored keys anew, after a deployment has changed what they are made of.

No job of the actor is claimed while one is left with other keys. So jobs from before and
after the deployment take their turns together. The caller has the actor's lock.

Reading a large job, or running an actor's own schema, may crash the worker. Such a job is
put under a lease first, and read in the next transaction, so that the crash is counted.
"""

import enum
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from shop.brokers.claims import SUSPECT_CRASHES
from shop.brokers.codec import SMALL_BYTES, actor_named_in, decode
from shop.brokers.sql.table import HELD, READY
from shop.db.bulk import update_rows_on
from shop.db.dialects import as_bytes, now, on_index, update_by_id
from shop.db.tables import failed_jobs, jobs, key_holders, starts
from shop.errors import Unavailable
from shop.host.runtime import Runtime
from shop.jobs.reading import read_again
from shop.jobs.reasons import KILLED_REASON
from shop.limits import blocking
from shop.limits.keys import NO_KEYS, Actor, lane_columns
from shop.records.finding import body_of

_AT_ONCE = 200
# The same for every worker, as any of them may be the one to read the job.
_TOKEN = 1
_c, _h = jobs.c, key_holders.c


class Rekeying(enum.Enum):
    FINISHED = enum.auto()
    UNFINISHED = enum.auto()
    # The caller must commit, and call again at once: no poll finds jobs that are under a lease.
    LEASED = enum.auto()


def rekey_some(runtime: Runtime, connection: sa.Connection, actor: Actor) -> Rekeying:
    # A holder that 0.2.0 wrote names no actor, and so may be anyone's.
    holder_names = (*actor.names, "") if actor.in_order else actor.names
    rows = blocking.keyed_otherwise(jobs, actor.names, actor.keyed_by)
    holders = blocking.keyed_otherwise(key_holders, holder_names, actor.keyed_by)
    question = blocking.finds_any(rows + holders)
    if not any(found := connection.execute(question).one()):
        return Rekeying.FINISHED
    for query, has_some in zip(rows + holders, found, strict=True):
        if has_some and query in rows:
            if _rekey_rows(runtime, connection, actor, query.limit(_AT_ONCE)):
                return Rekeying.LEASED
        # After the rows, which tell whether a holder's job is safe to read.
        elif has_some and not any(connection.execute(blocking.finds_any(rows)).one()):
            _rekey_holders(runtime, connection, actor, query.limit(_AT_ONCE))
    return Rekeying.UNFINISHED if any(connection.execute(question).one()) else Rekeying.FINISHED


def _rekey_rows(runtime: Runtime, connection: sa.Connection, actor: Actor, query: Any) -> bool:
    """Gives whether it has put some under a lease."""
    is_large = (sa.func.length(_c.body) > SMALL_BYTES).label("is_large")
    wanted = query.with_only_columns(
        _c.id, _c.state, _c.token, _c.deaths, is_large, *(_c[name] for name in NO_KEYS)
    )
    changes, limit_keys, unleased = [], {}, []
    for row in connection.execute(wanted.with_for_update(skip_locked=True)).all():
        is_risky = row.is_large or "schema" in actor.options
        columns = {name: row._mapping[name] for name in NO_KEYS}
        if not (is_risky and row.deaths >= SUSPECT_CRASHES):
            if is_risky and row.state <= READY:
                unleased.append(row)
                continue
            # One body at a time, as each may be large.
            body = connection.scalar(on_index(_BODY, jobs, "PRIMARY"), {"row_id": row.id})
            columns = _columns_for(runtime, actor, body) or columns
        # A blocked job is blocked again at its claim, under its new key.
        place = {"lane": actor.lane, "keyed_by": actor.keyed_by, "state": max(row.state, READY)}
        if row.token == _TOKEN:
            place |= {"state": READY, "token": None, "lease_until": None}
        changes.append({"id": row.id} | columns | place)
        if row.limit_key and columns["limit_key"]:
            limit_keys[row.limit_key] = columns["limit_key"]
    update_rows_on(connection, jobs, changes)
    for before, after in limit_keys.items():
        connection.execute(sa.update(starts).filter_by(lane=before).values(lane=after))
    if changes or not unleased:
        return False
    # After a crash one at a time, so that only the job which causes it meets a second.
    chosen = [row.id for row in unleased if not row.deaths] or [unleased[0].id]
    lease = {"state": HELD, "token": _TOKEN, "lease_until": now() + runtime.lease_terms.length}
    connection.execute(update_by_id(jobs).where(_c.id.in_(chosen)).values(lease))
    return True


_BODY = sa.select(as_bytes(_c.body)).where(_c.id == sa.bindparam("row_id"))


def _may_kill(runtime: Runtime, connection: sa.Connection, job_id: str) -> bool:
    if connection.scalar(sa.select(_c.id).where(_c.job_id == job_id, _c.deaths >= SUSPECT_CRASHES)):
        return True
    killed = sa.select(failed_jobs.c.id).filter_by(job_id=job_id, reason=KILLED_REASON)
    for database in runtime.failed_job_databases:
        with database.read() as other:
            if other.scalar(killed):
                return True
    return False


def _rekey_holders(runtime: Runtime, connection: sa.Connection, actor: Actor, query: Any) -> None:
    for before, job_id in connection.execute(
        query.with_only_columns(_h.order_key, _h.job_id)
    ).all():
        try:
            # Twice, for a job that a replay moves back to the queue between two looks.
            body = body_of(runtime, job_id) or body_of(runtime, job_id)
            is_risky = len(body or b"") > SMALL_BYTES or "schema" in actor.options
            is_left_unread = is_risky and _may_kill(runtime, connection, job_id)
        except Unavailable:
            return
        holder = _h.order_key == before
        name = body and actor_named_in(body)
        if name and name not in actor.names:
            connection.execute(sa.update(key_holders).where(holder).values(actor=name))
            continue
        columns = None if is_left_unread or not body else _columns_for(runtime, actor, body)
        after = body and (columns or {"order_key": before})["order_key"]
        # Two keys may have become one, and only one job can hold it.
        if after and (
            after == before or not connection.scalar(sa.select(blocking.holder_of(after)))
        ):
            renewed = {"order_key": after, "actor": name, "keyed_by": actor.keyed_by}
            connection.execute(sa.update(key_holders).where(holder).values(renewed))
        else:
            connection.execute(sa.delete(key_holders).where(holder))


def _columns_for(runtime: Runtime, actor: Actor, body: Any) -> dict[str, Any] | None:
    """None for a job that cannot be read. It keeps its keys, and fails when its turn comes."""
    if not actor.key_parameters:
        return {**NO_KEYS}
    with suppress(Exception):
        job = read_again(runtime, decode(body).queue_name, body)
        return {name: key for name, key in lane_columns(runtime, job).items() if name in NO_KEYS}
    return None
