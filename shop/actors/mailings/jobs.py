"""A mailing's jobs: one renders and queues a chunk, and one delivers each mail.

A chunk's recipients change state in the transaction that queues their mails and
the next chunk, so a crash at any point doubles or skips none.
"""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import sqlalchemy as sa

from shop.actors.mail.answers import NoSuchMailbox, ServerTrouble
from shop.actors.mail.delivery import deliver_packed
from shop.actors.mail.packing import PackedMail, pack_in_place
from shop.actors.mail.settings import mailer_flow, usable_mailer
from shop.actors.mail.troubles import MAILING_MAIL
from shop.actors.mailings import records
from shop.actors.mailings.unsubscribing import TOKEN, signer_for
from shop.brokers.codec import new_id
from shop.db.tables import mailing_recipients, mailings, suppressions
from shop.errors import Refused, summary_of
from shop.host.run import current_run
from shop.host.runtime import Runtime, current_runtime
from shop.host.transactions import transaction
from shop.jobs.outcomes import CANCELLED, FAILED, WAITING
from shop.jobs.reasons import shown_reason
from shop.sending.actors import actor
from shop.texts import Text, reason_columns, with_wording

log = logging.getLogger("shop.mail")

QUEUE = records.QUEUE
_CHUNK_MAILS = 200
_CHUNK_BYTES = 4 * 2**20
_r = mailing_recipients.c
_STATES_OF_A_MAIL = sa.select(
    mailings.c.state,
    mailings.c.reason,
    mailings.c.wordings,
    mailings.c.is_for_everyone,
    _r.state,
    _r.resumed,
    sa.select(suppressions.c.why)
    .where(suppressions.c.address_key == _r.address_key)
    .scalar_subquery(),
).where(
    mailings.c.id == sa.bindparam("mailing_id"),
    _r.mailing_id == mailings.c.id,
    _r.line == sa.bindparam("line"),
)


@contextmanager
def _recording_without_a_queue(
    mark: Callable[[sa.Connection, Sequence[int], str, str], None], *ids: int
) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if current_run().is_from_a_queue:
            raise
        log.error("A mailing's job failed: %s", summary_of(error))
        with transaction() as session:
            mark(session.connection(), ids, FAILED, shown_reason(error))
            if isinstance(error, ServerTrouble):
                _mark_mailing(session.connection(), ids, FAILED, str(error))


@actor(queue_name=QUEUE, actor_name="shop.mailing.fan_out")
def fan_out(mailing_id: int) -> None:
    runtime = current_runtime()
    chained = runtime.queues.stores(QUEUE)
    with _recording_without_a_queue(_mark_mailing, mailing_id):
        while _queue_chunk(runtime, mailing_id, chained) and not chained:
            pass


def _queue_chunk(runtime: Runtime, mailing_id: int, chained: bool) -> bool:
    pending = (_r.mailing_id == mailing_id) & (_r.state == records.PENDING)
    with runtime.database.read() as connection:
        mailing = connection.execute(sa.select(mailings).filter_by(id=mailing_id)).first()
        chunk = (
            sa.select(_r.line, _r.address, _r.address_key, _r.variables, _r.resumed)
            .where(pending)
            .order_by(_r.line)
        )
        rows = connection.execute(chunk.limit(_CHUNK_MAILS)).all()
    if mailing is None:
        raise Refused(Text("The mailing {} no longer exists.", mailing_id))
    if not rows:
        return False
    mails, refused = _render(runtime, mailing, rows)
    with transaction() as session:
        connection = session.connection()
        # First, so that a second copy of this job, or a cancellation, waits its turn here.
        going_on = (mailings.c.id == mailing_id) & (mailings.c.state != records.CANCELLED)
        resume = sa.update(mailings).where(going_on).values(state=records.SENDING, reason=None)
        if not connection.execute(resume).rowcount:
            return False
        lines = [*mails, *refused]
        take = sa.update(mailing_recipients).where(pending, _r.line.in_(lines))
        if connection.execute(take.values(state=records.QUEUED)).rowcount != len(lines):
            # That second copy was first, and has queued the next chunk too.
            session.rollback()
            return False
        for line, reason in refused.items():
            records.mark_recipient(connection, mailing_id, line, records.FAILED, reason)
        # Left out while it is zero, for the workers of 0.2.0.
        resumed = {row.line: [row.resumed] * bool(row.resumed) for row in rows}
        deliver.send_many((mailing_id, line, mail, *resumed[line]) for line, mail in mails.items())
        if chained:
            fan_out.send(mailing_id)
    return True


def _render(
    runtime: Runtime, mailing: Any, rows: Any
) -> tuple[dict[int, PackedMail], dict[int, str]]:
    templates = records.templates_in(mailing)
    mails, refused, size = {}, {}, 0
    signer = signer_for(runtime) if templates.has_our_link else None
    for line, address, key, variables, _ in rows:
        try:
            token = {TOKEN: signer.sign(key).decode()} if signer else {}
            message = templates.render(address, json.loads(variables) | token)
            mails[line] = pack_in_place(runtime, message, new_id())
        except Refused as error:
            refused[line] = shown_reason(error)
            continue
        if (size := size + len(mails[line].source)) > _CHUNK_BYTES:
            break
    return mails, refused


@actor(queue_name=QUEUE, actor_name=MAILING_MAIL)
def deliver(mailing_id: int, line: int, mail: PackedMail, resumed: int = 0) -> None:
    runtime = current_runtime()
    if not (
        found := runtime.database.ask(_STATES_OF_A_MAIL, {"mailing_id": mailing_id, "line": line})
    ):
        raise Refused(Text("The mailing {} no longer exists.", mailing_id))
    mailing_state, mailing_reason, wordings, is_for_everyone, state, last_resumed, why = found[0]

    def mark(state: str, reason: str | None = None) -> Callable[[sa.Connection], object]:
        return lambda connection: records.mark_recipient(
            connection, mailing_id, line, state, reason
        )

    if state in (records.SENT, records.CANCELLED) or resumed != last_resumed:
        return
    if mailing_state == records.CANCELLED:
        runtime.database.atomically(mark(records.CANCELLED))
    elif left_out := records.left_out_as(why, is_for_everyone):
        runtime.database.atomically(mark(*left_out))
    elif mailing_state == records.FAILED and not current_run().is_from_a_queue:
        # With no queue to hold it in, the server that has just refused us is at least spared.
        runtime.database.atomically(mark(records.FAILED, with_wording(mailing_reason, wordings)))
    else:
        with _recording_without_a_queue(_mark_recipient, mailing_id, line):
            try:
                mailer = usable_mailer(runtime, for_mailing=True)
                deliver_packed(runtime, mailer, mail, once=True, also_record=mark(records.SENT))
            except NoSuchMailbox as error:
                runtime.database.atomically(mark(records.BOUNCED, shown_reason(error)))


def _mark_mailing(connection: sa.Connection, ids: Sequence[int], state: str, reason: str) -> None:
    ours = sa.update(mailings).filter_by(id=ids[0])
    if state == CANCELLED:
        records.mark_cancelled(connection, ids[0])
    elif state == FAILED:
        connection.execute(
            ours.filter_by(state=records.SENDING).values(state=state, **reason_columns(reason))
        )
    else:
        connection.execute(ours.filter_by(state=FAILED).values(state=records.SENDING, reason=None))


def _mark_recipient(connection: sa.Connection, ids: Sequence[int], state: str, reason: str) -> None:
    if len(ids) > 1:
        news, why = (records.QUEUED, None) if state == WAITING else (state, reason)
        records.mark_recipient(connection, ids[0], ids[1], news, why, unless=records.CANCELLED)


fan_out.describe = lambda given: Text("Mailing {}", given["mailing_id"])
deliver.describe = lambda given: Text(
    'Mailing {}, to {}: "{}"', given["mailing_id"], given["mail"].addressee, given["mail"].subject
)
fan_out.subject = deliver.subject = "mailing:{mailing_id}".format_map
fan_out.mark_subject = _mark_mailing
deliver.mark_subject = _mark_recipient
deliver.flow_from_settings = partial(mailer_flow, for_mailing=True)
