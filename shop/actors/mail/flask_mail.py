"""A `flask_mail.Message` as an `EmailMessage`. Flask-Mail's own bytes leave Bcc out."""

import re
import sys
from collections.abc import Sequence
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate, getaddresses
from typing import Any

from shop.errors import Refused
from shop.texts import Text

_OPTIONS_WE_SET = {"SMTPUTF8", "BODY=8BITMIME"}


def is_from_flask_mail(message: object) -> bool:
    library = sys.modules.get("flask_mail")
    return library is not None and isinstance(message, library.Message)


def converted(given: Any) -> EmailMessage:
    for option in {*given.mail_options, *given.rcpt_options} - _OPTIONS_WE_SET:
        raise Refused(
            Text("The SMTP option {} cannot be sent. Take it out of the message.", option)
        )
    message = EmailMessage()
    people = {
        "From": [given.sender],
        "Reply-To": [given.reply_to],
        "To": given.recipients,
        "Cc": given.cc,
        "Bcc": given.bcc,
    }
    for name, listed in people.items():
        if addresses := [_address(one) for each in listed if each for one in _apart(each)]:
            message[name] = addresses
    message["Subject"], message["Message-ID"] = str(given.subject), given.msgId
    if given.date:
        message["Date"] = formatdate(given.date, localtime=True)
    _add_content(message, given)
    _set_headers(message, given.extra_headers)
    return message


def _apart(given: str | tuple[str, str]) -> Sequence[str | tuple[str, str]]:
    """One text may list several people."""
    people = getaddresses([given]) if isinstance(given, str) else []
    return people if len(people) > 1 and all("@" in each for _, each in people) else [given]


def _address(given: str | tuple[str, str]) -> Address:
    # Flask-Mail joins a sender's name and address with no quotes, even around a comma.
    named = isinstance(given, str) and re.fullmatch(r'"?([^<>]*?)"?\s*<([^<>]*)>', given.strip())
    name, address = named.groups() if named else ("", given) if isinstance(given, str) else given
    local, _, domain = address.strip().rpartition("@")
    if "@" in local:
        raise Refused(Text('The recipient "{}" is no valid address.', given))
    return Address(str(name or ""), local, domain)


def _add_content(message: EmailMessage, given: Any) -> None:
    bodies = {"plain": given.body, **given.alts}
    first, *others = [kind for kind, body in bodies.items() if body is not None] or ["plain"]
    message.set_content(str(bodies[first] or ""), subtype=first)
    for kind in others:
        message.add_alternative(str(bodies[kind]), subtype=kind)
    for file in given.attachments:
        main, _, sub = file.content_type.partition(";")[0].strip().partition("/")
        is_text = isinstance(file.data, str)
        message.add_attachment(
            file.data.encode() if is_text else file.data,
            maintype=main,
            subtype=sub,
            filename=file.filename,
            disposition=file.disposition,
        )
        *_, part = message.iter_parts()
        part.replace_header("Content-Type", file.content_type)
        if is_text:
            part.set_param("charset", "utf-8")
        _set_headers(part, file.headers)


def _set_headers(part: Any, headers: Any) -> None:
    for name, value in dict(headers or {}).items():
        del part[name]
        part[name] = value
