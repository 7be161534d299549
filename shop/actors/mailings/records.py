"""What is known of a mailing: a row for it, and one for each recipient."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from shop.actors.mail import suppression
from shop.actors.mail.settings import account_of
from shop.actors.mail.troubles import MAILING_MAIL, MailerTrouble, find_trouble
from shop.actors.mailings.templates import Templates
from shop.brokers.codec import decode
from shop.brokers.sql.table import READY
from shop.db.dialects import as_bytes
from shop.db.tables import jobs, mailing_recipients, mailings
from shop.errors import Refused, Unreadable
from shop.host.runtime import current_runtime
from shop.host.transactions import reading, transaction
from shop.texts import Text, reason_columns, with_wording

# A mailing is PREPARING, SENDING, FAILED or CANCELLED. A recipient may be any of the others too.
PREPARING, SENDING, FAILED, CANCELLED = "preparing", "sending", "failed", "cancelled"
PENDING, QUEUED, SENT, INVALID = "pending", "queued", "sent", "invalid"
SUPPRESSED, BOUNCED, DECLINED = "suppressed", "bounced", "declined"
_LEFT_REASON = "The address has unsubscribed, or was taken off the list."
_DEAD_REASON = "A mail server has said that this address does not exist."
DECLINED_REASON = "The list does not say that this person agreed."
# A mailing's states that are worked out, and not stored.
DONE, HELD = "done", "held"
QUEUE = "mailing"

_r = mailing_recipients.c
_MARKING = sa.update(mailing_recipients).where(
    _r.mailing_id == sa.bindparam("of_mailing"),
    _r.line == sa.bindparam("on_line"),
    _r.state != SENT,
    _r.state != sa.bindparam("unless"),
)
# A server's answer quotes the address, which must not come back once it is forgotten.
_MARKING_WHY = _MARKING.values(
    {
        name: sa.case((_r.address_key.is_not(None), sa.bindparam(f"new_{name}", type_=sa.Text)))
        for name in ("reason", "wordings")
    }
)


@dataclass(frozen=True)
class Mailing:
    id: int
    # "sending", "held", "done", "failed" or "cancelled". It has failed if no mail got through.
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
    suppressed: int = 0
    declined: int = 0
    bounced: int = 0


def left_out_as(why: str | None, is_for_everyone: bool) -> tuple[str, str] | None:
    """A recipient's state and reason, from its suppression. None if it gets the mail."""
    if why == suppression.BOUNCED:
        return BOUNCED, _DEAD_REASON
    return None if why is None or is_for_everyone else (SUPPRESSED, _LEFT_REASON)


def templates_of(mailing_id: int) -> Templates | None:
    with current_runtime().database.read() as connection:
        row = connection.execute(sa.select(mailings).filter_by(id=mailing_id)).first()
    return templates_in(row) if row else None


def templates_in(row: Any) -> Templates:
    parts = (row.subject, row.text_template, row.html_template, row.unsubscribe_url, row.sender)
    return Templates(*parts, is_for_everyone=bool(row.is_for_everyone))


def find_mailing(mailing_id: int) -> Mailing | None:
    found = _select(mailings.c.id == mailing_id, 1) if 0 < mailing_id < 2**63 else []
    return found[0] if found else None


def required_mailing(mailing_id: int) -> Mailing:
    if (mailing := find_mailing(mailing_id)) is None:
        raise Refused(Text("There is no mailing {}. `shop mailing show` lists them.", mailing_id))
    return mailing


def recent_mailings(most: int = 20, skip: int = 0) -> list[Mailing]:
    return _select(sa.true(), most, skip)


def _select(condition: Any, most: int, skip: int = 0) -> list[Mailing]:
    c = mailings.c
    query = sa.select(
        c.id, c.state, c.subject, c.owner, c.created_at, c.duplicates, c.reason, c.wordings
    )
    query = (
        query.where(condition, c.state != PREPARING).order_by(c.id.desc()).limit(most).offset(skip)
    )
    runtime = current_runtime()
    runtime.database.require_schema()
    account = account_of(runtime, for_mailing=True)
    with reading(runtime) as connection:
        trouble = find_trouble(connection, account)
        return [_with_counts(connection, row, trouble) for row in connection.execute(query).all()]


def _state_of(
    row: Any, counts: dict[str, int], trouble: MailerTrouble | None
) -> tuple[str, str | None]:
    if row.state != SENDING:
        return row.state, with_wording(row.reason, row.wordings)
    if counts.get(QUEUED) and trouble:
        return HELD, trouble.reason
    if counts.get(QUEUED) or counts.get(PENDING):
        return SENDING, None
    if failed := counts.get(FAILED):
        return DONE if counts.get(SENT) else FAILED, Text("Mails that failed: {}.", failed)
    return CANCELLED if counts.get(CANCELLED) and not counts.get(SENT) else DONE, None


def _with_counts(connection: sa.Connection, row: Any, trouble: MailerTrouble | None) -> Mailing:
    query = sa.select(_r.state, sa.func.count()).where(_r.mailing_id == row.id).group_by(_r.state)
    counts: dict[str, int] = {state: count for state, count in connection.execute(query)}
    state, reason = _state_of(row, counts, trouble)
    return Mailing(
        row.id,
        state,
        row.subject,
        row.owner,
        datetime.fromtimestamp(row.created_at, UTC),
        sent=counts.get(SENT, 0),
        failed=counts.get(FAILED, 0),
        waiting=counts.get(PENDING, 0) + counts.get(QUEUED, 0),
        cancelled=counts.get(CANCELLED, 0),
        invalid=counts.get(INVALID, 0),
        duplicates=row.duplicates,
        reason=reason,
        suppressed=counts.get(SUPPRESSED, 0),
        declined=counts.get(DECLINED, 0),
        bounced=counts.get(BOUNCED, 0),
    )


def recipients_of(
    mailing_id: int, states: Sequence[str], most: int | None, skip: int = 0
) -> list[dict[str, Any]]:
    """In the list's order. With no states, all of them."""
    query = sa.select(_r.line.label("row"), _r.address, _r.state, _r.reason, _r.wordings)
    query = query.where(_r.mailing_id == mailing_id).order_by(_r.line).limit(most and most + skip)
    with current_runtime().database.read() as connection:
        # State by state, as each is then read in the index's order.
        parts = [query.where(_r.state == state) for state in states] or [query]
        rows = [dict(row) for part in parts for row in connection.execute(part).mappings()]
    for row in rows:
        row["reason"] = with_wording(row["reason"], row.pop("wordings"))
    return sorted(rows, key=lambda row: row["row"])[skip:][:most]


def cancel_mailing(mailing_id: int) -> int:
    """Stop the mails that have not left, and count them."""
    if not required_mailing(mailing_id).waiting:
        return 0
    with transaction() as session:
        return mark_cancelled(session.connection(), mailing_id)


def mark_cancelled(connection: sa.Connection, mailing_id: int) -> int:
    connection.execute(sa.update(mailings).filter_by(id=mailing_id).values(state=CANCELLED))
    unsent = (_r.mailing_id == mailing_id) & _r.state.in_((PENDING, QUEUED))
    # A worker that has a mail says itself whether that has left.
    stopping = sa.update(mailing_recipients).where(
        unsent, _r.line.not_in(_on_their_way(connection, mailing_id))
    )
    return connection.execute(stopping.values(state=CANCELLED)).rowcount


def _on_their_way(connection: sa.Connection, mailing_id: int) -> list[int]:
    queue = current_runtime().queues.named(QUEUE).row_name
    held = (
        sa.select(as_bytes(jobs.c.body))
        .filter_by(queue=queue, actor=MAILING_MAIL)
        .where(jobs.c.state > READY)
    )
    lines = []
    for body in connection.scalars(held):
        with suppress(Unreadable, ValueError):
            of_mailing, line, *_ = decode(body).args
            lines += [line] * (of_mailing == mailing_id)
    return lines


def mark_recipient(
    connection: sa.Connection,
    mailing_id: int,
    line: int,
    state: str,
    reason: str | None = None,
    unless: str = SENT,
) -> None:
    """One whose mail was sent keeps that state, and so does one in the state `unless`."""
    which = {"of_mailing": mailing_id, "on_line": line, "unless": unless}
    why = {f"new_{name}": text for name, text in reason_columns(reason).items()}
    connection.execute(_MARKING_WHY, which | {"state": state} | why)


def delete_mailing(connection: sa.Connection, mailing_id: int) -> None:
    connection.execute(sa.delete(mailing_recipients).filter_by(mailing_id=mailing_id))
    connection.execute(sa.delete(mailings).filter_by(id=mailing_id))
