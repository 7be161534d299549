"""Checking and storing a mailing. Nothing is sent until all of it has been accepted."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime
from email.message import EmailMessage
from itertools import chain
from typing import Any, NamedTuple

import sqlalchemy as sa

from shop.actors.mail.addresses import check_sender
from shop.actors.mail.folding import one_line
from shop.actors.mail.packing import pack
from shop.actors.mail.settings import default_sender
from shop.actors.mailings import records
from shop.actors.mailings.jobs import QUEUE, fan_out
from shop.actors.mailings.recipients import Recipient, Recipients, read_recipients
from shop.actors.mailings.roster import RecipientCounts, Roster
from shop.actors.mailings.templates import Templates
from shop.actors.mailings.unsubscribing import TOKEN, url_template
from shop.actors.transfers.files.questions import Answers
from shop.db.dialects import insert_row, now
from shop.db.tables import mailing_recipients, mailings
from shop.errors import Refused
from shop.host.presence import was_served
from shop.host.runtime import Runtime, current_runtime
from shop.host.transactions import transaction
from shop.sending.actors import start_time

log = logging.getLogger("shop.mail")

_NOBODY = "No recipient has a valid address, so there is nothing to send."
# So that a click in a test mail unsubscribes no customer.
_TRIAL_TOKEN = "test"


class Preview(NamedTuple):
    counts: RecipientCounts
    # As the first recipient would get it. None if nobody would.
    first_mail: EmailMessage | None
    notices: list[str]


def start_mailing(
    recipients: Recipients,
    *,
    subject: str,
    text: str | None = None,
    html: str | None = None,
    sender: str | None = None,
    unsubscribe_url: str | None = None,
    owner: str | None = None,
    encoding: str | None = None,
    at: datetime | None = None,
    columns: Mapping[str, str] | None = None,
) -> records.Mailing:
    """`recipients` is a file's path, or addresses, or dicts with an `email` and other variables."""
    runtime = current_runtime()
    start_time(at, QUEUE)
    given, options = (
        Templates(subject, text, html, unsubscribe_url, sender),
        Answers(columns or {}, None, encoding),
    )
    with _checked(runtime, given, recipients, options) as (templates, roster, preview):
        for notice in preview.notices:
            # Without its sample, which may be a customer's name.
            log.warning("%s.", notice.partition(":")[0])
        mailing_id = _store(templates, roster, owner, preview.counts.duplicates)
    if lacks_a_worker(runtime):
        log.warning(
            'No worker has been serving the queue "%s". Start one with `shop consume %s`.',
            QUEUE,
            QUEUE,
        )
    with transaction() as session:
        session.execute(sa.update(mailings).filter_by(id=mailing_id).values(state=records.SENDING))
        fan_out.send_with_options(args=(mailing_id,), at=at)
    return records.required_mailing(mailing_id)


def preview_mailing(templates: Templates, recipients: Recipients, options: Answers) -> Preview:
    with _checked(current_runtime(), templates, recipients, options) as (_, _, preview):
        return preview


def lacks_a_worker(runtime: Runtime) -> bool:
    with runtime.database.read() as connection:
        return runtime.is_queued(QUEUE) and not was_served(connection, QUEUE, within=600)


@contextmanager
def _checked(
    runtime: Runtime, templates: Templates, source: Recipients, options: Answers
) -> Iterator[tuple[Templates, Roster, Preview]]:
    runtime.database.require_schema()
    templates.refuse_foreign_syntax()
    notices: list[str] = []
    with closing(Roster()) as roster:
        recipients = read_recipients(source, options, notices)
        for first in recipients:
            if not first.problem:
                break
            roster.add([first], ())
        else:
            raise Refused(_NOBODY)
        templates = _completed(runtime, templates, first)
        _trial(runtime, templates, first.address, first.variables)
        roster.add(_with_all_variables(templates, chain([first], recipients)), templates.variables)
        roster.leave_out(runtime.database)
        mail = None
        for row in next(roster.chunks(records.PENDING), [])[:1]:
            mail = _trial(runtime, templates, row["address"], json.loads(row["variables"]))
        yield templates, roster, Preview(roster.counts(), mail, notices)


def _completed(runtime: Runtime, templates: Templates, first: Recipient) -> Templates:
    url = templates.unsubscribe_url
    if not url and "unsubscribe_url" not in first.variables:
        url = url_template(runtime.config)
    sender = one_line(templates.sender or default_sender(runtime))
    if sender:
        check_sender(sender)
    return replace(templates, sender=sender, unsubscribe_url=url)


def _trial(
    runtime: Runtime, templates: Templates, address: str, values: dict[str, Any]
) -> EmailMessage:
    templates.check(values)
    message = templates.render(address, {TOKEN: _TRIAL_TOKEN} | values)
    pack(runtime, message, "trial")
    return message


def _with_all_variables(
    templates: Templates, recipients: Iterator[Recipient]
) -> Iterator[Recipient]:
    for recipient in recipients:
        if not recipient.problem:
            templates.check(recipient.variables)
        yield recipient


def _store(templates: Templates, roster: Roster, owner: str | None, duplicates: int) -> int:
    row = {
        "state": records.PREPARING,
        "owner": owner,
        "sender": templates.sender,
        "subject": templates.subject,
        "text_template": templates.text,
        "html_template": templates.html,
        "unsubscribe_url": templates.unsubscribe_url,
        "duplicates": duplicates,
        "created_at": now(),
    }
    with transaction() as session:
        mailing_id = insert_row(session.connection(), mailings, row)
    try:
        for rows in roster.chunks():
            with transaction() as session:
                statement = sa.insert(mailing_recipients).values(mailing_id=mailing_id)
                session.connection().execute(statement, rows)
    except BaseException:
        with transaction() as session:
            records.delete_mailing(session.connection(), mailing_id)
        raise
    return mailing_id
