"""PostgreSQL's short cuts: a claim, and the end of plain jobs, as one statement each."""

import time
from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from shop.brokers.claims import Claim, Line
from shop.brokers.dsn import Queue
from shop.brokers.sql.claiming import CLAIMED, FIELDS, IS_SMALL, LOCK_DUE, parameters_for
from shop.brokers.sql.history import Done, QueueNames, record_of, renamed_among
from shop.db.database import Database
from shop.db.dialects import insert_missing_for
from shop.db.leases import LeaseTerms, new_token
from shop.db.tables import job_records, jobs

_c = jobs.c
_due = (
    LOCK_DUE.with_only_columns(_c.id, (IS_SMALL & (_c.deaths == 0)).label("fits"))
    .limit(sa.bindparam("most", type_=sa.Integer))
    .cte("due")
)
_ids_if_all_fit = sa.select(sa.func.array_agg(_due.c.id)).having(sa.func.every(_due.c.fits))
_LOCK_AND_LEASE = (
    sa.update(jobs)
    .where(_c.id == sa.any_(sa.cast(_ids_if_all_fit.scalar_subquery(), sa.ARRAY(sa.BigInteger))))
    # After a long wait for a lock the worker may have hung up, and this would commit all the same.
    .where(sa.text("clock_timestamp() < transaction_timestamp() + interval '1 second'"))
    .values(CLAIMED)
    .returning(_c.body, _c.id, *FIELDS)
)


def claim_in_one_trip(
    database: Database, row_name: str, limit: int, terms: LeaseTerms, line: Line, not_before: float
) -> list[Claim]:
    """`claim_due` as one statement. It takes nothing if a job is large or was in a crash."""
    token = new_token()
    lease = {"most": limit, "holder": token, "seconds": terms.length}
    answer = database.in_one_trip(
        _LOCK_AND_LEASE, parameters_for(row_name, line, not_before) | lease
    )
    claims = [Claim(bytes(row[0]), token, *row[1:]) for row in (answer.rows if answer else ())]
    return sorted(claims, key=attrgetter("due_at", "row_id"))


def finish_in_one_trip(
    database: Database, done: Sequence[Done], queues: Iterable[Queue]
) -> set[tuple[int, int]]:
    """Delete those rows, and copy each that has its times. Gives ids and tokens."""
    moment = time.monotonic()
    # As texts, since the driver is slow to bind a list.
    values = {
        "ids": ",".join([str(claim.row_id) for claim, _, _ in done]),
        "tokens": ",".join([str(claim.token) for claim, _, _ in done]),
        "starts": ",".join([f"{moment - at:.4f}" if at else "NULL" for _, at, _ in done]),
        "ends": ",".join([f"{moment - at:.4f}" if at else "NULL" for _, _, at in done]),
    }
    answer = database.in_one_trip(_moving(renamed_among(queues)), values)
    return set(map(tuple, answer.rows)) if answer else set()


@lru_cache(maxsize=32)
def _moving(queue_names: QueueNames) -> sa.Select[Any]:
    def array(name: str, kind: Any) -> Any:
        # In a subquery: if the planner could count them, it would scan the whole table.
        listed = sa.func.string_to_array(sa.bindparam(name, type_=sa.Text), ",", "NULL")
        return sa.select(sa.cast(listed, sa.ARRAY(kind))).scalar_subquery()

    arrays = [array(name, sa.BigInteger) for name in ("ids", "tokens")]
    arrays += [array(name, sa.Double) for name in ("starts", "ends")]
    given = (
        sa.func.unnest(*arrays)
        .table_valued("id", "token", "since_start", "since_end")
        .render_derived()
    )
    kept = [each for each in _c if each.name != "body"]
    ours = sa.delete(jobs).where(_c.id == given.c.id, _c.token == given.c.token)
    ended = ours.returning(*kept, given.c.since_start, given.c.since_end).cte("ended")
    columns = record_of(ended.c, queue_names, ended.c.since_start, ended.c.since_end)
    rows = sa.select(*columns.values()).where(
        ended.c.since_end.is_not(None), ended.c.job_id.is_not(None)
    )
    copying = insert_missing_for("postgresql", job_records).from_select(list(columns), rows)
    return sa.select(ended.c.id, ended.c.token).add_cte(copying.cte("copied"))
