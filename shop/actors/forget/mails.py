"""Taking a person out of a stored mail, which its other recipients still get."""

from email import message_from_bytes, policy
from email.headerregistry import AddressHeader
from email.message import EmailMessage
from typing import Any

from shop.actors.forget.matching import Person
from shop.actors.mail.folding import fold_headers
from shop.actors.mail.packing import on_the_wire
from shop.actors.mail.troubles import MAILING_MAIL
from shop.brokers import codec
from shop.errors import Unreadable


def mail_without(person: Person, body: bytes, sender: str) -> bytes | None:
    """The job's body, changed or not. None if nobody else was to get the mail.

    `sender` takes the place of a person who had sent it, as from a contact form.
    """
    text = body.decode(errors="replace")
    try:
        job = codec.decode(body)
        (mail,) = (each for each in [*job.args, *job.kwargs.values()] if isinstance(each, dict))
        others = [each for each in mail["recipients"] if not person.is_(each)]
        source = mail["source"].encode(errors="surrogateescape")
    except (Unreadable, ValueError, KeyError, TypeError, AttributeError):
        # Nobody can get this one.
        return None if person.is_in(text) else body
    if not others:
        return None
    # There may be a million of those, and each was made for its one recipient.
    if job.actor_name == MAILING_MAIL and not person.is_in(text):
        return body
    message = message_from_bytes(source, policy=policy.default)
    if not (
        sum(_erase_from(part, person, sender) for part in message.walk()) or person.is_in(text)
    ):
        return body
    mail["recipients"], mail["subject"] = others, person.erased_from(mail["subject"])
    mail["sender"] = _bare(sender) if person.is_(mail["sender"]) else mail["sender"]
    mail["source"] = on_the_wire(message).decode(errors="surrogateescape")
    return person.erased_from(codec.encode(job).decode()).encode()


def _bare(sender: str) -> str:
    header: Any = policy.default.header_factory("From", sender)
    return str(header.addresses[0].addr_spec) if header.addresses else ""


def _erase_from(part: EmailMessage, person: Person, sender: str) -> bool:
    names = {name for name, value in part.items() if person.is_in(str(value))}
    for name in names:
        values = part.get_all(name, [])
        del part[name]
        for value in values:
            if not isinstance(value, AddressHeader):
                part[name] = person.erased_from(str(value))
            elif kept := [each for each in value.addresses if not person.is_in(str(each))]:
                part[name] = kept
            elif name.lower() == "from":
                part[name] = sender
    is_text = part.get_content_maintype() == "text"
    content = part.get_payload(decode=True) if is_text else b""
    charset = part.get_content_charset() or "utf-8"
    text = content.decode(charset, "replace") if isinstance(content, bytes) else ""
    if has_text := person.is_in(text):
        del part["Content-Transfer-Encoding"]
        part.set_param("charset", "utf-8")
        part.set_payload(person.erased_from(text).encode())
    fold_headers(part)
    return bool(names or has_text)
