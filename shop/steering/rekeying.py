"""Making an actor's stored keys anew, after a deployment has changed what they are made of.

No job of the actor is claimed while one is left with other keys. So jobs from before and
after the deployment take their turns together. The caller has the actor's lock.
"""

from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from shop.brokers.codec import actor_named_in, decode
from shop.brokers.sql import keys
from shop.brokers.sql.table import WAITING
from shop.db.bulk import update_rows_on
from shop.db.dialects import as_bytes, on_index
from shop.db.tables import jobs, key_holders, starts
from shop.errors import Unavailable
from shop.failed.listing import read_again
from shop.jobs.keys import NO_KEYS, Actor, lane_columns
from shop.jobs.runtime import Runtime
from shop.steering.finding import body_of

_AT_ONCE = 200
_c, _h = jobs.c, key_holders.c


def rekey_some(runtime: Runtime, connection: sa.Connection, actor: Actor) -> bool:
    """Gives whether all of its keys are now as this release makes them."""
    # A holder that 0.2.0 wrote names no actor, and so may be anyone's.
    holder_names = (*actor.names, "") if actor.in_order else actor.names
    rows = keys.keyed_otherwise(jobs, actor.names, actor.keyed_by)
    holders = keys.keyed_otherwise(key_holders, holder_names, actor.keyed_by)
    question = keys.finds_any(rows + holders)
    if not any(found := connection.execute(question).one()):
        return True
    for query, has_some in zip(rows + holders, found, strict=True):
        if has_some:
            rekey = _rekey_rows if query in rows else _rekey_holders
            rekey(runtime, connection, actor, query.limit(_AT_ONCE))
    return not any(connection.execute(question).one())


def _rekey_rows(runtime: Runtime, connection: sa.Connection, actor: Actor, query: Any) -> None:
    wanted = query.with_only_columns(_c.id, _c.state, *(_c[name] for name in NO_KEYS))
    changes, limit_keys = [], {}
    for row in connection.execute(wanted.with_for_update(skip_locked=True)).all():
        # One body at a time, as each may be large.
        body = connection.scalar(on_index(_BODY, jobs, "PRIMARY"), {"row_id": row.id})
        columns = _columns_for(runtime, actor, body) or {
            name: row._mapping[name] for name in NO_KEYS
        }
        # A blocked job is blocked again at its claim, under its new key.
        place = {"lane": actor.lane, "keyed_by": actor.keyed_by, "state": max(row.state, WAITING)}
        changes.append({"id": row.id} | columns | place)
        if row.limit_key and columns["limit_key"]:
            limit_keys[row.limit_key] = columns["limit_key"]
    update_rows_on(connection, jobs, changes)
    for before, after in limit_keys.items():
        connection.execute(sa.update(starts).filter_by(lane=before).values(lane=after))


_BODY = sa.select(as_bytes(_c.body)).where(_c.id == sa.bindparam("row_id"))


def _rekey_holders(runtime: Runtime, connection: sa.Connection, actor: Actor, query: Any) -> None:
    for before, job_id in connection.execute(
        query.with_only_columns(_h.order_key, _h.job_id)
    ).all():
        try:
            # Twice, for a job that a replay moves back to the queue between two looks.
            body = body_of(runtime, job_id) or body_of(runtime, job_id)
        except Unavailable:
            return
        holder = _h.order_key == before
        name = body and actor_named_in(body)
        if name and name not in actor.names:
            connection.execute(sa.update(key_holders).where(holder).values(actor=name))
            continue
        after = body and (_columns_for(runtime, actor, body) or {"order_key": before})["order_key"]
        # Two keys may have become one, and only one job can hold it.
        if after and (after == before or not connection.scalar(sa.select(keys.holder_of(after)))):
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
