"""Blocking the jobs that must wait for their key, and waking them.

A blocked job is out of every claim's way, so any number of them costs an idle worker
nothing. Whatever frees a key wakes its next job. Nobody waits for a lock here, so a job
can be blocked just as its key is freed: the worker that blocked it looks again, and a
sweep finds the rest. To wake a job too early is harmless, as it is only blocked again.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from shop.brokers.claims import RANKS
from shop.brokers.sql.table import BEHIND, OVER_LIMIT, READY, RUNNING
from shop.db.bulk import insert_rows
from shop.db.dialects import among_ids, first_by_id, greater, listed, now, on_index, update_by_id
from shop.db.tables import jobs, key_holders, starts, switches
from shop.host.switches import KEY_HOLD

_AT_ONCE = 400
_c, _h, _s = jobs.c, key_holders.c, switches.c
_other = jobs.alias("other")
_o = _other.c


UNUSED_KEY_HOLDS = (
    (_s.kind == KEY_HOLD) & (_s.since < now()) & ~sa.exists().where(_c.limit_key == _s.name)
)


def first_in_order(dialect: str, key: Any) -> Any:
    query = first_by_id(dialect, sa.select(_o.id), _o.order_key, key)
    return on_index(query, _other, "shop_jobs_order_key").scalar_subquery()


def holder_of(key: Any) -> Any:
    return sa.select(_h.job_id).where(_h.order_key == key).scalar_subquery()


def _first_over_limit(key: Any, priority: int, count: int = 1) -> sa.Select[Any]:
    query = sa.select(_o.id).where(
        _o.limit_key == key, _o.state == OVER_LIMIT, _o.priority == priority
    )
    return on_index(
        query.order_by(_o.available_at, _o.id).limit(count), _other, "shop_jobs_limit_key"
    )


def changing(**changes: Any) -> sa.Update:
    return update_by_id(jobs).where(among_ids(_c.id, "ids")).values(changes)


PUT_BEHIND, PUT_OVER_LIMIT = changing(state=BEHIND), changing(state=OVER_LIMIT)
# At the back of the queue, so that keys take turns.
_WAKE = changing(state=READY, available_at=greater(_c.available_at, now()))
_wanted = sa.select(_c.id).where(among_ids(_c.id, "ids"), _c.state == sa.bindparam("was"))
_LOCK = on_index(_wanted.with_for_update(skip_locked=True), jobs, "PRIMARY")
_of_the_jobs = _h.job_id.in_(sa.bindparam("job_ids", expanding=True))
_HELD_KEYS = sa.select(_h.order_key).where(_of_the_jobs)
_LET_GO = sa.delete(key_holders).where(
    _h.order_key.in_(sa.bindparam("keys", expanding=True)), _of_the_jobs
)


def move(connection: sa.Connection, row_ids: Sequence[int], was: int, change: sa.Update) -> None:
    """Those that are locked are left, for the next claim or the sweep."""
    if row_ids and (ours := list(connection.scalars(_LOCK, {"ids": row_ids, "was": was}))):
        connection.execute(change, {"ids": ours})


def _wake(connection: sa.Connection, row_ids: Iterable[int | None], was: int) -> None:
    move(connection, list(filter(None, row_ids)), was, _WAKE)


def _tables_of(
    connection: sa.Connection, keys: Collection[str]
) -> Iterator[tuple[sa.FromClause, dict[str, Any]]]:
    ordered = sorted(keys)
    for start in range(0, len(ordered), _AT_ONCE):
        yield listed(connection.dialect.name, ordered[start : start + _AT_ONCE])


def hold_keys(connection: sa.Connection, rows: Sequence[Any]) -> None:
    names = [column.name for column in key_holders.c]
    insert_rows(
        connection, key_holders, [{each: row._mapping[each] for each in names} for row in rows]
    )


def let_go_of_keys(connection: sa.Connection, job_ids: Collection[str]) -> list[str]:
    """For jobs that will not run again. Gives the keys that they held."""
    if not job_ids:
        return []
    values = {"job_ids": list(job_ids)}
    if keys := list(connection.scalars(_HELD_KEYS, values)):
        connection.execute(_LET_GO, {"keys": keys, **values})
    return keys


def wake_next_in_order(connection: sa.Connection, keys: Collection[str]) -> None:
    for table, values in _tables_of(connection, keys):
        heads = _heads_in_order(connection.dialect.name, table)
        _wake(connection, connection.scalars(heads, values), BEHIND)


@lru_cache(maxsize=100)
def _heads_in_order(dialect: str, keys: sa.FromClause) -> sa.Select[Any]:
    heads = sa.select(first_in_order(dialect, keys.c.value)).select_from(keys)
    return heads.where(holder_of(keys.c.value).is_(None))


def wake_over_limit(
    connection: sa.Connection, keys: Collection[str], only_if_idle: bool = False
) -> None:
    """One job of each key. Its claim wakes as many more as the limit allows."""
    for table, values in _tables_of(connection, keys):
        heads = _heads_over_limit(table, only_if_idle)
        _wake(connection, connection.scalars(heads, values), OVER_LIMIT)


@lru_cache(maxsize=100)
def _heads_over_limit(keys: sa.FromClause, only_if_idle: bool) -> sa.Select[Any]:
    key = keys.c.value
    firsts = (_first_over_limit(key, priority).scalar_subquery() for priority in RANKS)
    heads = sa.select(sa.func.coalesce(*firsts)).select_from(keys)
    if not only_if_idle:
        return heads
    of_the_key = sa.exists().where(_c.limit_key == key)
    return heads.where(
        ~of_the_key.where(_c.state.in_(RUNNING)),
        ~of_the_key.where(_c.state == READY, _c.priority.in_(RANKS), _c.available_at <= now()),
        ~sa.exists().where(starts.c.lane == key, starts.c.counts_until > now()),
        ~sa.exists().where(_s.kind == KEY_HOLD, _s.name == key, _s.since > now()),
    )


def wake_several(connection: sa.Connection, counts: dict[str, int]) -> None:
    wake_over_limit(connection, [key for key, count in counts.items() if count == 1])
    for key, count in counts.items():
        firsts: list[int] = []
        for priority in RANKS:
            if count > max(1, len(firsts)):
                firsts += connection.scalars(_first_over_limit(key, priority, count - len(firsts)))
        _wake(connection, firsts, OVER_LIMIT)


@lru_cache(maxsize=1000)
def keyed_otherwise(table: sa.Table, actors: tuple[str, ...], keyed_by: str) -> tuple[Any, ...]:
    """Queries for those actors' jobs or holders whose keys another release has made.

    Each is one range of an index, and is empty unless there has been a deployment.
    """
    c = table.c
    query = on_index(sa.select(c.keyed_by != keyed_by), table, f"{table.name}_keyed_by")
    if table is jobs:
        query = query.where(c.lane != sa.literal_column("''"))
    return tuple(
        query.where(c.actor == actor, side).order_by(c.keyed_by).limit(1)
        for actor in actors
        for side in (c.keyed_by < keyed_by, c.keyed_by > keyed_by)
    )


@lru_cache(maxsize=1000)
def finds_any(queries: tuple[Any, ...]) -> sa.Select[Any]:
    return sa.select(*(each.scalar_subquery() for each in queries))


def lanes_keyed_otherwise(
    connection: sa.Connection, actors: tuple[str, ...], keyed_by: str
) -> set[str]:
    queries = keyed_otherwise(jobs, actors, keyed_by)
    lanes = set()
    for query, has_some in zip(queries, connection.execute(finds_any(queries)).one(), strict=True):
        first = rest = query.with_only_columns(_c.lane, _c.keyed_by)
        while has_some and (row := connection.execute(rest).first()):
            lanes.add(row.lane)
            rest = first.where(_c.keyed_by > row.keyed_by)
    return lanes
