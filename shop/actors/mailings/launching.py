"""Checking and storing a mailing. Nothing is sent until all of it has been accepted."""

import hashlib
import json
import logging
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from email.message import EmailMessage
from itertools import islice
from typing import Any

import sqlalchemy as sa

from shop.actors.mail.packing import one_line, pack
from shop.actors.mail.settings import default_sender
from shop.actors.mailings import records
from shop.actors.mailings.jobs import QUEUE, fan_out
from shop.actors.mailings.recipients import Recipient, Recipients, read_recipients
from shop.actors.mailings.templates import Templates
from shop.actors.transfers.files.reading import ReadOptions
from shop.db.dialects import insert_missing, insert_row, now, storable
from shop.db.presence import was_served
from shop.db.tables import mailing_recipients, mailings
from shop.errors import Refused
from shop.jobs.actors import start_time
from shop.jobs.runtime import Runtime, current_runtime
from shop.jobs.transactions import transaction

log = logging.getLogger("shop.mail")

_CHUNK = 1000
_NOBODY = "No recipient has a valid address, so there is nothing to send."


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
) -> records.Mailing:
    """`recipients` is a file's path, or addresses, or dicts with an `email` and other variables."""
    runtime = current_runtime()
    runtime.database.require_schema()
    start_time(at, QUEUE)
    templates = Templates(subject, text, html, unsubscribe_url, sender)
    templates = replace(templates, sender=one_line(sender or default_sender(runtime)))
    templates.check(templates.variables)
    mailing_id = _create(templates, owner)
    try:
        with closing(_checked(runtime, templates, recipients, encoding)) as checked:
            count = _store(mailing_id, templates, checked)
    except BaseException:
        with transaction() as session:
            records.delete_mailing(session.connection(), mailing_id)
        raise
    if lacks_a_worker(runtime):
        log.warning(
            'No worker has been serving the queue "%s". Start one with `shop consume %s`.',
            QUEUE,
            QUEUE,
        )
    with transaction() as session:
        stored = sa.select(sa.func.count()).where(mailing_recipients.c.mailing_id == mailing_id)
        duplicates = count - session.execute(stored).scalar_one()
        launch = sa.update(mailings).filter_by(id=mailing_id)
        session.execute(launch.values(state=records.SENDING, duplicates=duplicates))
        fan_out.send_with_options(args=(mailing_id,), at=at)
    return records.required_mailing(mailing_id)


def lacks_a_worker(runtime: Runtime) -> bool:
    with runtime.database.read() as connection:
        return runtime.is_queued(QUEUE) and not was_served(connection, QUEUE, within=600)


def first_mail(templates: Templates, recipients: Recipients) -> EmailMessage:
    """As the first valid recipient would get it, for a preview or a test."""
    with closing(_checked(current_runtime(), templates, recipients, None)) as checked:
        first = next(each for each in checked if not each.problem)
    return templates.render(first.address, first.variables)


def _checked(
    runtime: Runtime, templates: Templates, recipients: Recipients, encoding: str | None
) -> Generator[Recipient, None, None]:
    has_tried = False
    for recipient in read_recipients(recipients, ReadOptions(encoding=encoding)):
        if not recipient.problem:
            templates.check(recipient.variables)
            if not has_tried:
                pack(runtime, templates.render(recipient.address, recipient.variables), "trial")
                has_tried = True
        yield recipient
    if not has_tried:
        raise Refused(_NOBODY)


def _create(templates: Templates, owner: str | None) -> int:
    row = {
        "state": records.PREPARING,
        "owner": owner,
        "sender": templates.sender,
        "subject": templates.subject,
        "text_template": templates.text,
        "html_template": templates.html,
        "unsubscribe_url": templates.unsubscribe_url,
        "created_at": now(),
    }
    with transaction() as session:
        return insert_row(session.connection(), mailings, row)


def _store(mailing_id: int, templates: Templates, recipients: Iterator[Recipient]) -> int:
    """The unique index drops duplicates, so that no set of addresses is kept in memory."""
    count = 0
    while rows := [_row(mailing_id, templates, each) for each in islice(recipients, _CHUNK)]:
        with transaction() as session:
            connection = session.connection()
            connection.execute(insert_missing(connection, mailing_recipients), rows)
        count += len(rows)
    return count


def _row(mailing_id: int, templates: Templates, recipient: Recipient) -> dict[str, Any]:
    line, address, variables, problem = recipient
    used = {name: value for name, value in variables.items() if name in templates.variables}
    return {
        "mailing_id": mailing_id,
        "line": line,
        "state": records.INVALID if problem else records.PENDING,
        "address": storable(address, 300),
        "address_key": None if problem else hashlib.sha256(address.lower().encode()).hexdigest(),
        "variables": json.dumps(used, default=str),
        "reason": problem,
    }
