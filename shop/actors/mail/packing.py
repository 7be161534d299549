"""From an `EmailMessage` to the finished bytes and envelope that a job carries."""

import copy
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email import encoders, policy, utils
from email.errors import MessageError
from email.message import EmailMessage

from shop.actors.mail.addresses import with_ascii_domain
from shop.actors.mail.flask_mail import converted, is_from_flask_mail
from shop.actors.mail.folding import fold_headers, one_line
from shop.actors.mail.settings import default_sender
from shop.errors import Refused
from shop.host.runtime import Runtime
from shop.texts import Text

# Leaves room for JSON's escapes under the 15 MB of a job.
MAX_MAIL_BYTES = 14 * 2**20
_ADDRESS = re.compile(r'(?:[^\s\x00-\x1f@<>,;:"]+|"[ !#-~]+")@[^\s\x00-\x1f@<>,;"]+')


@dataclass(frozen=True)
class PackedMail:
    id: str
    sender: str
    recipients: list[str]
    subject: str
    # The message as it goes on the wire: ASCII, unless an address in a header is not.
    source: str

    @property
    def addressee(self) -> str:
        others = len(self.recipients) - 1
        return self.recipients[0] + (f" and {others} more" if others else "")


def pack(runtime: Runtime, message: object, mail_id: str, leaves_at: float = 0) -> PackedMail:
    if not (isinstance(message, EmailMessage) or is_from_flask_mail(message)):
        raise Refused(
            Text(
                "A mail is an EmailMessage or a flask_mail.Message, not {}.", type(message).__name__
            )
        )
    with _refusing_what_is_malformed():
        # A copy, so that the caller can send its own object again.
        ours = copy.deepcopy(message) if isinstance(message, EmailMessage) else converted(message)
    return pack_in_place(runtime, ours, mail_id, leaves_at)


@contextmanager
def _refusing_what_is_malformed() -> Iterator[None]:
    try:
        yield
    except (MessageError, ValueError, IndexError, AttributeError) as error:
        raise Refused(Text("The mail cannot be built: {}", error)) from error


@_refusing_what_is_malformed()
def pack_in_place(
    runtime: Runtime, message: EmailMessage, mail_id: str, leaves_at: float = 0
) -> PackedMail:
    """For a message of our own making, which may be changed. Copying one is slow."""
    if not message["From"] and (default := default_sender(runtime)):
        del message["From"]
        message["From"] = one_line(default)
    for part in message.walk():
        fold_headers(part)
    senders = _addresses(message, "Sender") or _addresses(message, "From")
    # Only to refuse one that is not valid.
    _addresses(message, "From", "Reply-To")
    if not senders:
        raise Refused("The mail has no sender. Give it a From header, or set MAILER_FROM.").about(
            "sender"
        )
    recipients = list(dict.fromkeys(_addresses(message, "To", "Cc", "Bcc")))
    if not recipients:
        raise Refused("The mail has no recipient. Give it a To, Cc or Bcc header.")
    del message["Bcc"], message["Resent-Bcc"]
    if not message["Date"]:
        message["Date"] = utils.formatdate(max(leaves_at, time.time()), localtime=True)
    if not message["Message-ID"]:
        message.set_raw("Message-ID", f"<{mail_id}@{senders[0].rpartition('@')[2]}>")
    source = on_the_wire(message)
    if len(source) > MAX_MAIL_BYTES:
        raise Refused(
            Text(
                "The mail takes {} MB once encoded, and the size limit is 14 MB, or about 10 "
                "MB of attachments. Send a link to the file instead.",
                f"{len(source) / 2**20:.1f}",
            )
        )
    subject = str(message["Subject"] or "")[:300]
    return PackedMail(
        mail_id, senders[0], recipients, subject, source.decode(errors="surrogateescape")
    )


def on_the_wire(message: EmailMessage) -> bytes:
    """For a message whose headers are folded."""
    needs_utf8 = not all(value.isascii() for _, value in message.raw_items() if type(value) is str)
    for part in message.walk():
        # Python would do it by a table of charsets, which importing Flask-Mail changes.
        is_raw = part.get("Content-Transfer-Encoding", "8bit").lower() in ("7bit", "8bit", "binary")
        if (
            is_raw
            and isinstance(data := part.get_payload(decode=True), bytes)
            and not data.isascii()
        ):
            del part["Content-Transfer-Encoding"]
            encoders.encode_base64(part)
    wire = policy.SMTP.clone(utf8=needs_utf8, cte_type="7bit", refold_source="none")
    return message.as_bytes(policy=wire)


def _addresses(message: EmailMessage, *names: str) -> list[str]:
    found = []
    for name in names:
        for header in message.get_all(name, ()):
            for address in header.addresses:
                if not _ADDRESS.fullmatch(address.addr_spec):
                    raise Refused(
                        Text('The mail\'s {} header, "{}", is no valid address.', name, header)
                    )
                found.append(with_ascii_domain(address.addr_spec))
    return found
