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

from shop.actors.mail.delivery import deliver_packed
from shop.actors.mail.packing import PackedMail, pack
from shop.actors.mail.settings import mailer_flow, usable_mailer
from shop.actors.mailings import records
from shop.actors.mailings.templates import Templates
from shop.brokers.codec import new_id
from shop.db.tables import mailing_recipients, mailings
from shop.errors import Refused, summary_of
from shop.jobs.actors import actor
from shop.jobs.job import current_run
from shop.jobs.reasons import shown_reason
from shop.jobs.runtime import Runtime, current_runtime
from shop.jobs.sending import has_queue
from shop.jobs.transactions import transaction

log = logging.getLogger("shop.mail")

QUEUE = "mailing"
_CHUNK_MAILS = 200
_CHUNK_BYTES = 4 * 2**20
_r = mailing_recipients.c


@contextmanager
def _recording_without_a_queue(
    mark_failed: Callable[[sa.Connection, Sequence[int], str], None], *ids: int
) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if current_run().is_from_a_queue:
            raise
        log.error("A mailing's job failed: %s", summary_of(error))
        with transaction() as session:
            mark_failed(session.connection(), ids, shown_reason(error))


@actor(queue_name=QUEUE, actor_name="shop.mailing.fan_out", describe="Mailing {mailing_id}")
def fan_out(mailing_id: int) -> None:
    runtime = current_runtime()
    chained = has_queue(runtime, QUEUE)
    with _recording_without_a_queue(_mailing_failed, mailing_id):
        while _queue_chunk(runtime, mailing_id, chained) and not chained:
            pass


def _queue_chunk(runtime: Runtime, mailing_id: int, chained: bool) -> bool:
    pending = (_r.mailing_id == mailing_id) & (_r.state == records.PENDING)
    with runtime.database.read() as connection:
        mailing = connection.execute(sa.select(mailings).filter_by(id=mailing_id)).first()
        chunk = sa.select(_r.line, _r.address, _r.variables).where(pending).order_by(_r.line)
        rows = connection.execute(chunk.limit(_CHUNK_MAILS)).all()
    if mailing is None:
        raise Refused(f"The mailing {mailing_id} no longer exists.")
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
            connection.execute(records.marking(mailing_id, line, records.FAILED, reason))
        deliver.send_many((mailing_id, line, mail) for line, mail in mails.items())
        if chained:
            fan_out.send(mailing_id)
    return True


def _render(
    runtime: Runtime, mailing: Any, rows: Any
) -> tuple[dict[int, PackedMail], dict[int, str]]:
    templates = Templates(
        mailing.subject,
        mailing.text_template,
        mailing.html_template,
        mailing.unsubscribe_url,
        mailing.sender,
    )
    mails, refused, size = {}, {}, 0
    for line, address, variables in rows:
        try:
            message = templates.render(address, json.loads(variables))
            mails[line] = pack(runtime, message, new_id())
        except Refused as error:
            refused[line] = shown_reason(error)
            continue
        if (size := size + len(mails[line].source)) > _CHUNK_BYTES:
            break
    return mails, refused


@actor(
    queue_name=QUEUE,
    actor_name="shop.mailing.deliver",
    describe='Mailing {mailing_id}, to {mail.addressee}: "{mail.subject}"',
)
def deliver(mailing_id: int, line: int, mail: PackedMail) -> None:
    runtime = current_runtime()
    states = sa.select(mailings.c.state, _r.state).join_from(
        mailings, mailing_recipients, _r.mailing_id == mailings.c.id
    )
    with runtime.database.read() as connection:
        found = connection.execute(
            states.where(_r.mailing_id == mailing_id, _r.line == line)
        ).first()
    if found is None:
        raise Refused(f"The mailing {mailing_id} no longer exists.")
    if found[0] == records.CANCELLED or found[1] == records.SENT:
        return
    sent = records.marking(mailing_id, line, records.SENT)
    with _recording_without_a_queue(_mail_failed, mailing_id, line):
        mailer = usable_mailer(runtime, for_mailing=True)
        deliver_packed(
            runtime,
            mailer,
            mail,
            once=True,
            also_record=lambda connection: connection.execute(sent),
        )


def _mailing_failed(connection: sa.Connection, ids: Sequence[int], reason: str) -> None:
    sending = sa.update(mailings).filter_by(id=ids[0], state=records.SENDING)
    connection.execute(sending.values(state=records.FAILED, reason=reason))


def _mail_failed(connection: sa.Connection, ids: Sequence[int], reason: str) -> None:
    if len(ids) > 1:
        connection.execute(records.marking(ids[0], ids[1], records.FAILED, reason))


fan_out.subject = deliver.subject = "mailing:{mailing_id}"
fan_out.mark_failed = _mailing_failed
deliver.mark_failed = _mail_failed
deliver.flow_from_settings = partial(mailer_flow, for_mailing=True)
