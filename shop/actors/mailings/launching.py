"""Checking and storing a mailing. Nothing is sent until all of it has been accepted."""

import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime
from email.message import EmailMessage
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from shop.actors.mail import settings
from shop.actors.mail.addresses import check_sender
from shop.actors.mail.folding import one_line
from shop.actors.mail.packing import pack
from shop.actors.mail.settings import default_sender
from shop.actors.mailings import records
from shop.actors.mailings.footer import with_a_footer
from shop.actors.mailings.jobs import QUEUE, fan_out
from shop.actors.mailings.recipients import (
    LAYOUT_KIND,
    ListReading,
    Recipient,
    Recipients,
    read_recipients,
)
from shop.actors.mailings.roster import RecipientCounts, Roster
from shop.actors.mailings.templates import Templates
from shop.actors.mailings.unsubscribing import TOKEN, url_template
from shop.actors.transfers.files.questions import Answers
from shop.actors.transfers.files.writing import write_table
from shop.actors.transfers.layouts import layouts_of, remember
from shop.db.dialects import insert_row, now
from shop.db.tables import mailing_recipients, mailings
from shop.errors import Refused
from shop.host.presence import absence_from
from shop.host.runtime import Runtime, current_runtime
from shop.host.transactions import transaction
from shop.sending.actors import start_time
from shop.texts import Text, joined

log = logging.getLogger("shop.mail")

_NOBODY = "No recipient has a valid address, so there is nothing to send."
# So that a click in a test mail unsubscribes no customer.
_TRIAL_TOKEN = "test"
_SHOWN = 100


class Preview(NamedTuple):
    counts: RecipientCounts
    # As the first recipient would get it. None if nobody would.
    first_mail: EmailMessage | None
    warnings: list[str]
    notices: list[str]
    # The first rows that get no mail, with their reasons.
    left_out: list[dict[str, Any]]


def start_mailing(
    recipients: Recipients,
    *,
    subject: str,
    text: str | None = None,
    html: str | None = None,
    sender: str | None = None,
    unsubscribe_url: str | Literal[False] | None = None,
    owner: str | None = None,
    encoding: str | None = None,
    at: datetime | None = None,
    columns: Mapping[str, str] | None = None,
    send_if: Sequence[str] | None = None,
    separator: str | None = None,
    header_row: int | None = None,
) -> records.Mailing:
    """`recipients` is a file's path, or addresses, or dicts with an `email` and other variables."""
    templates = Templates(
        subject, text, html, unsubscribe_url or None, sender, unsubscribe_url is False
    )
    values = [send_if] if isinstance(send_if, str) else list(map(str, send_if or ()))
    answers = Answers(columns or {}, None, encoding, None, separator, header_row, values or None)
    return launch_mailing(templates, recipients, answers, owner, at)


def launch_mailing(
    given: Templates,
    recipients: Recipients,
    answers: Answers,
    owner: str | None,
    at: datetime | None,
) -> records.Mailing:
    runtime, reading = current_runtime(), ListReading(answers)
    starts_at = start_time(at, QUEUE) or None
    with _checked(runtime, given, recipients, reading) as (templates, roster, _):
        for notice in reading.warnings:
            # Without its sample, which may be a customer's name.
            log.warning("%s.", notice.partition(":")[0])
        mailing_id = _store(templates, roster, owner, roster.counts().duplicates)
    if lacks_a_worker(runtime):
        log.warning(
            'No worker has been serving the queue "%s". Start one with `shop consume %s`.',
            QUEUE,
            QUEUE,
        )
    with transaction() as session:
        begun = {"state": records.SENDING, "starts_at": starts_at}
        session.execute(sa.update(mailings).filter_by(id=mailing_id).values(begun))
        # A recall's answers would make the next newsletter reach everyone too.
        if reading.to_remember and not templates.is_for_everyone:
            remember(session.connection(), LAYOUT_KIND, reading.to_remember)
        fan_out.send_with_options(args=(mailing_id,), at=at)
    return records.required_mailing(mailing_id)


def preview_mailing(
    templates: Templates,
    recipients: Recipients,
    answers: Answers,
    left_out_file: Path | None = None,
) -> Preview:
    """That file is written if any row gets no mail."""
    reading = ListReading(answers)
    with _checked(current_runtime(), templates, recipients, reading) as (_, roster, mail):
        first = list(islice(roster.left_out(), _SHOWN))
        if first and left_out_file:
            rows = (list(each.values()) for each in roster.left_out())
            write_table(left_out_file, list(first[0]), rows)
        return Preview(roster.counts(), mail, reading.warnings, reading.notices, first)


def lacks_a_worker(runtime: Runtime) -> bool:
    with runtime.database.read() as connection:
        return runtime.is_queued(QUEUE) and absence_from(connection, QUEUE).is_too_long(600)


@contextmanager
def _checked(
    runtime: Runtime, templates: Templates, source: Recipients, reading: ListReading
) -> Iterator[tuple[Templates, Roster, EmailMessage | None]]:
    """Gives the first mail too."""
    runtime.database.require_schema()
    templates.refuse_foreign_syntax()
    reading.layouts, reading.used = layouts_of(runtime, LAYOUT_KIND), templates.variables
    with closing(Roster()) as roster:
        recipients = read_recipients(source, reading)
        for first in recipients:
            if not first.problem:
                break
            roster.add([first], ())
        else:
            rows = (
                Text('Row {}, "{}": {}', each["row"], each["address"], Text(each["reason"]))
                for each in roster.left_out()
            )
            raise Refused(joined([_NOBODY, *islice(rows, 3)]))
        templates = _completed(runtime, templates)
        _refuse_a_dead_link(runtime, _trial(runtime, templates, first.address, first.variables))
        roster.add(_with_all_variables(templates, chain([first], recipients)), templates.variables)
        roster.leave_out(runtime.database, templates.is_for_everyone)
        if templates.is_for_everyone:
            reading.warnings.append(
                "This notice has no unsubscribe link, and also goes to those who have unsubscribed."
            )
        mail = None
        for row in next(roster.chunks(records.PENDING), [])[:1]:
            mail = _trial(runtime, templates, row["address"], json.loads(row["variables"]))
        yield templates, roster, mail


def _completed(runtime: Runtime, templates: Templates) -> Templates:
    sender = one_line(templates.sender or default_sender(runtime))
    if sender:
        check_sender(sender)
    if templates.is_for_everyone:
        return replace(templates, sender=sender, unsubscribe_url=None)
    url = templates.unsubscribe_url or url_template(runtime.config)
    return replace(
        with_a_footer(templates, runtime.config.locale), sender=sender, unsubscribe_url=url
    )


def _refuse_a_dead_link(runtime: Runtime, mail: EmailMessage) -> None:
    link = re.match(
        r"<https?://(localhost|127\.[\d.]+|\[::1\]|0\.0\.0\.0)[:/>]", str(mail["List-Unsubscribe"])
    )
    if link and not settings.is_a_rehearsal(runtime):
        raise Refused(
            Text(
                "The unsubscribe link would lead to {}, which nobody can open. "
                "Set DEFAULT_URI to the shop's address.",
                link[1],
            )
        ).about("unsubscribe_url")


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
        "is_for_everyone": int(templates.is_for_everyone),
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
