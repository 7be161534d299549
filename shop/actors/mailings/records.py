"""What is known of a mailing: a row for it, and one for each recipient."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from shop.db.tables import mailing_recipients, mailings
from shop.errors import Refused
from shop.jobs.runtime import current_runtime
from shop.jobs.transactions import reading, transaction

# A mailing is PREPARING, SENDING, FAILED or CANCELLED. A recipient may be any of the others too.
PREPARING, SENDING, FAILED, CANCELLED = "preparing", "sending", "failed", "cancelled"
PENDING, QUEUED, SENT, INVALID = "pending", "queued", "sent", "invalid"

_r = mailing_recipients.c


@dataclass(frozen=True)
class Mailing:
    id: int
    # "sending", "done", "failed" or "cancelled".
    state: str
    subject: str
    owner: str | None
    created_at: datetime
    sent: int
    failed: int
    waiting: int
    cancelled: int
    invalid: int
    duplicates: int
    reason: str | None


def find_mailing(mailing_id: int) -> Mailing | None:
    found = _select(mailings.c.id == mailing_id, 1) if 0 < mailing_id < 2**63 else []
    return found[0] if found else None


def required_mailing(mailing_id: int) -> Mailing:
    if (mailing := find_mailing(mailing_id)) is None:
        raise Refused(f"There is no mailing {mailing_id}. `shop mailing show` lists them.")
    return mailing


def recent_mailings(most: int = 20) -> list[Mailing]:
    return _select(sa.true(), most)


def _select(condition: Any, most: int) -> list[Mailing]:
    c = mailings.c
    query = sa.select(c.id, c.state, c.subject, c.owner, c.created_at, c.duplicates, c.reason)
    query = query.where(condition, c.state != PREPARING).order_by(c.id.desc()).limit(most)
    with reading(current_runtime()) as connection:
        return [_with_counts(connection, row) for row in connection.execute(query).all()]


def _with_counts(connection: sa.Connection, row: Any) -> Mailing:
    query = sa.select(_r.state, sa.func.count()).where(_r.mailing_id == row.id).group_by(_r.state)
    counts: dict[str, int] = {state: count for state, count in connection.execute(query)}
    waiting = counts.get(PENDING, 0) + counts.get(QUEUED, 0)
    return Mailing(
        row.id,
        "done" if row.state == SENDING and not waiting else row.state,
        row.subject,
        row.owner,
        datetime.fromtimestamp(row.created_at, UTC),
        sent=counts.get(SENT, 0),
        failed=counts.get(FAILED, 0),
        waiting=waiting,
        cancelled=counts.get(CANCELLED, 0),
        invalid=counts.get(INVALID, 0),
        duplicates=row.duplicates,
        reason=row.reason,
    )


def problems_of(mailing_id: int, most: int) -> list[dict[str, Any]]:
    """The recipients that were invalid, or that failed."""
    query = sa.select(_r.line.label("row"), _r.address, _r.state, _r.reason).where(
        _r.mailing_id == mailing_id, _r.state.in_((INVALID, FAILED))
    )
    with current_runtime().database.read() as connection:
        rows = connection.execute(query.order_by(_r.line).limit(most))
        return [dict(row) for row in rows.mappings()]


def cancel_mailing(mailing_id: int) -> int:
    """Stop the mails that have not left, and count them."""
    if required_mailing(mailing_id).state == "done":
        return 0
    with transaction() as session:
        connection = session.connection()
        connection.execute(sa.update(mailings).filter_by(id=mailing_id).values(state=CANCELLED))
        unsent = (_r.mailing_id == mailing_id) & _r.state.in_((PENDING, QUEUED))
        stopping = sa.update(mailing_recipients).where(unsent).values(state=CANCELLED)
        return connection.execute(stopping).rowcount


def marking(mailing_id: int, line: int, state: str, reason: str | None = None) -> sa.Update:
    ours = (_r.mailing_id == mailing_id) & (_r.line == line) & (_r.state != SENT)
    return sa.update(mailing_recipients).where(ours).values(state=state, reason=reason)


def delete_mailing(connection: sa.Connection, mailing_id: int) -> None:
    connection.execute(sa.delete(mailing_recipients).filter_by(mailing_id=mailing_id))
    connection.execute(sa.delete(mailings).filter_by(id=mailing_id))
