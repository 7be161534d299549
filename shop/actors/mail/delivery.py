"""Delivering a mail once.

A worker records each recipient that the server has accepted, and skips those
that it knows. A crash between the acceptance and that record is the one window
that SMTP leaves open.
"""

import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from email.message import EmailMessage
from functools import cache, partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import SQLAlchemyError

from shop.actors.mail.addresses import address_key, required_address
from shop.actors.mail.composing import assemble
from shop.actors.mail.mailer import Mailer
from shop.actors.mail.packing import PackedMail, pack
from shop.actors.mail.settings import mailer_flow, usable_mailer
from shop.actors.mail.smtp import hand_over, refusal
from shop.actors.mail.suppression import BOUNCED, suppress_keys
from shop.actors.mail.troubles import ORDER_MAIL, end_trouble, hand_over_or_hold
from shop.brokers.codec import new_id
from shop.db.dialects import insert_missing_for, now
from shop.db.tables import mail_receipts
from shop.errors import SchemaError, ShopError, summary_of
from shop.host.events import listeners_of
from shop.host.functions import refuse_unless_it_ran
from shop.host.run import current_run
from shop.host.runtime import Runtime, current_runtime
from shop.jobs.options import Priority
from shop.sending.actors import actor, start_time
from shop.texts import Text

log = logging.getLogger("shop.mail")

_RECORDING_TIMEOUT = 30
_RECEIPTS = sa.select(mail_receipts.c.recipient).filter_by(mail_id=sa.bindparam("mail_id"))


@dataclass(frozen=True)
class MailSent:
    """The server has accepted the mail. `by` is "system" when a worker delivered it."""

    mail_id: str
    recipients: Sequence[str]
    subject: str
    order_ref: str | None = None
    code: str | None = None
    by: str | None = None


def send(
    message: EmailMessage | Any,
    order_ref: str | None = None,
    code: str | None = None,
    *,
    using: Any = None,
    at: datetime | None = None,
    priority: Priority | None = None,
    expires: timedelta | datetime | None = None,
) -> str:
    """Queue the mail, in that Session's transaction or the enclosing one. Gives its identifier."""
    mail = pack(current_runtime(), message, new_id(), start_time(at, deliver.queue_name))
    sending = deliver if using is None else deliver.using(using)
    sending.send_with_options(
        args=(mail, order_ref, code), at=at, priority=priority, expires=expires
    )
    return mail.id


def send_now(message: EmailMessage | Any) -> str:
    """Deliver the mail in this process. Gives the server's answer, or raises with it."""
    return _send_now(message, for_mailing=False)


def send_test_mail(address: str) -> str:
    required_address(address)
    text = "This is a test mail from your shop. Its mail settings work."
    answer, runtime = send_now(assemble(address, "Test mail", text, None)), current_runtime()
    with suppress(SchemaError), runtime.database.write() as connection:
        end_trouble(connection, usable_mailer(runtime).account)
    return answer


def send_test_copy(message: EmailMessage, address: str) -> str:
    """A mailing's mail, through the mailings' server, to another address than its own."""
    message.replace_header("To", assemble(required_address(address), "", "", None)["To"])
    return _send_now(message, for_mailing=True)


def _send_now(message: object, for_mailing: bool) -> str:
    runtime = current_runtime()
    mailer, mail = usable_mailer(runtime, for_mailing), pack(runtime, message, new_id())
    return deliver_packed(runtime, mailer, mail)


@actor(actor_name=ORDER_MAIL, priority="high")
def deliver(mail: PackedMail, order_ref: str | None = None, code: str | None = None) -> None:
    runtime = current_runtime()
    once = current_run().is_from_a_queue
    deliver_packed(runtime, usable_mailer(runtime), mail, order_ref, code, once=once)


def _describe(given: dict[str, Any]) -> str:
    text = Text('Mail to {}: "{}"', given["mail"].addressee, given["mail"].subject)
    return Text("{} (order {})", text, given["order_ref"]) if given["order_ref"] else text


deliver.describe = _describe
deliver.subject = "mail:{mail.id}".format_map
deliver.flow_from_settings = mailer_flow


def deliver_packed(
    runtime: Runtime,
    mailer: Mailer,
    mail: PackedMail,
    order_ref: str | None = None,
    code: str | None = None,
    *,
    once: bool = False,
    also_record: Callable[[sa.Connection], object] = lambda _: None,
) -> str:
    known = _receipts_of(runtime, mail) if once else set()
    recipients = [each for each in mail.recipients if _digest(mail, each) not in known]
    if not recipients:
        return "It had been delivered already."
    in_worker = current_run().in_worker
    # A recurring task runs in a worker too, and cannot be put off.
    can_wait = once and in_worker
    talk = partial(hand_over, mailer, mail, recipients, keep=in_worker)
    report = hand_over_or_hold(runtime, mailer, talk) if can_wait else talk()
    accepted, refused, answer, in_doubt = report
    if accepted and once:
        _record(runtime, mail, accepted, also_record)
    # A server that calls our own address unknown too may say that of everyone.
    dead = [
        who for who, said in refused.items() if who and said.says_no_such_mailbox and not in_doubt
    ]
    if dead:
        # A shop with no queue may have no tables.
        with suppress(SchemaError):
            suppress_keys(map(address_key, dead), BOUNCED)
    if accepted and not known:
        by = "system" if in_worker else None
        _announce(MailSent(mail.id, accepted, mail.subject, order_ref, code, by))
    if refused:
        raise refusal(mailer, refused, are_dead=len(dead) == len(refused))
    return answer


def _digest(mail: PackedMail, recipient: str) -> str:
    return hashlib.sha256(f"{mail.id} {recipient!a}".encode()).hexdigest()[:32]


def _receipts_of(runtime: Runtime, mail: PackedMail) -> set[str]:
    return {each for (each,) in runtime.database.ask(_RECEIPTS, {"mail_id": mail.id})}


@cache
def _new_receipts(dialect: str) -> sa.Insert:
    return insert_missing_for(dialect, mail_receipts).values(accepted_at=now())


def _record(
    runtime: Runtime,
    mail: PackedMail,
    accepted: Sequence[str],
    also_record: Callable[[sa.Connection], object],
) -> None:
    """Never raises: the attempt that followed would send the mail again."""

    def write(connection: sa.Connection) -> None:
        rows = [{"mail_id": mail.id, "recipient": _digest(mail, each)} for each in accepted]
        connection.execute(_new_receipts(connection.dialect.name), rows)
        also_record(connection)

    give_up_at = time.monotonic() + _RECORDING_TIMEOUT
    while True:
        try:
            return runtime.database.atomically(write)
        except (ShopError, SQLAlchemyError) as error:
            if time.monotonic() > give_up_at:
                return log.error("Mail %s left, but unrecorded: %s", mail.id, summary_of(error))
            time.sleep(0.5)


def _announce(event: MailSent) -> None:
    for listener in listeners_of(MailSent):
        try:
            refuse_unless_it_ran(listener, listener(event))
        except Exception as error:
            log.error("Mail %s left, but a listener failed: %s", event.mail_id, summary_of(error))
