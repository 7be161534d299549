"""Handing a mail to an SMTP server, and telling its answers apart."""

import base64
import re
import smtplib
import socket
import ssl
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

from shop.actors.mail.packing import PackedMail
from shop.actors.mail.settings import Mailer
from shop.errors import Refused, ShopError, UserFacingError, chain_of

# Firewalls forget a silent connection without telling either end.
_LONGEST_IDLE = 60
_kept = threading.local()


class MailDeferred(ShopError, UserFacingError):
    """A later attempt may succeed."""

    smtp_code = 0


class MailRefused(Refused):
    smtp_code = 0


class Answer(NamedTuple):
    code: int
    text: str

    def __str__(self) -> str:
        return f"{self.code} {self.text}"


class Report(NamedTuple):
    accepted: list[str]
    refused: dict[str, Answer]
    answer: str


_NO_UTF8 = Answer(553, "This mail server lacks SMTPUTF8, which an accented address needs.")


def hand_over(mailer: Mailer, mail: PackedMail, recipients: Sequence[str], keep: bool) -> Report:
    """With `keep`, this thread's connection stays open for its next mail."""
    if mailer.is_null:
        return Report(list(recipients), {}, "The mailer is null://, so the mail was discarded.")
    # Taken out, and put back only after a whole exchange: a late answer would pass for the next.
    kept = vars(_kept).setdefault("connections", {})
    smtp, last_used = kept.pop(mailer, (None, 0))
    try:
        if smtp and not _begins_again(smtp, last_used, mail, recipients):
            smtp.close()
            smtp = None
        if smtp is None:
            smtp = _connect(mailer)
            _begin(smtp, mail, recipients)
        report = _finish(smtp, mail, recipients)
        if keep and report.accepted:
            kept[mailer], smtp = (smtp, time.monotonic()), None
        elif smtp.sock:
            with suppress(OSError):
                smtp.sock.settimeout(1)
                smtp.quit()
        return report._replace(answer=_without_credentials(mailer, report.answer))
    except smtplib.SMTPResponseException as error:
        raise refusal(mailer, {"": _answer(error.smtp_code, error.smtp_error)}) from None
    except (OSError, UnicodeError) as error:
        timed_out = any(isinstance(link, TimeoutError) for link in chain_of(error))
        cause = f"it was silent for {mailer.timeout:g} seconds" if timed_out else str(error)
        text = f"The mail server {mailer} cannot be used: {_without_credentials(mailer, cause)}."
        raise MailDeferred(text) from None
    finally:
        if smtp:
            smtp.close()


def refusal(mailer: Mailer, refused: dict[str, Answer]) -> MailDeferred | MailRefused:
    """Final only if every answer is."""
    answers = "; ".join(f"{each}{who and f' (for {who})'}" for who, each in refused.items())
    text = f"The mail server answered: {_without_credentials(mailer, answers)}"
    code = min(answer.code for answer in refused.values())
    error = MailRefused(text) if code >= 500 else MailDeferred(text)
    error.smtp_code = code
    return error


def _without_credentials(mailer: Mailer, text: str) -> str:
    name, password = mailer.username, mailer.password
    encoded = [_base64(each) for each in (f"\0{name}\0{password}", password, name) if each]
    for secret in (*encoded, quote(password, safe=""), password) if password else ():
        text = text.replace(secret, "***")
    return re.sub(rf"(?<![\w.]){re.escape(name)}(?!\w)", "***", text) if name else text


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _answer(code: int, text: bytes | str) -> Answer:
    words = text if isinstance(text, str) else text.decode(errors="replace")
    return Answer(code, " ".join(words.split()))


def _expect(reply: tuple[int, bytes], *codes: int) -> Answer:
    if reply[0] not in codes:
        raise smtplib.SMTPResponseException(*reply)
    return _answer(*reply)


def _connect(mailer: Mailer) -> smtplib.SMTP:
    address = (mailer.host, mailer.port, socket.gethostname())
    is_private = mailer.scheme == "smtps"
    smtp = (
        smtplib.SMTP_SSL(*address, timeout=mailer.timeout, context=_tls(mailer))
        if is_private
        else smtplib.SMTP(*address, timeout=mailer.timeout)
    )
    try:
        smtp.ehlo_or_helo_if_needed()
        if not is_private and mailer.auto_tls and smtp.has_extn("starttls"):
            smtp.starttls(context=_tls(mailer))
            smtp.ehlo_or_helo_if_needed()
            is_private = True
        exposed = mailer.username and mailer.auto_tls and not mailer.is_local
        if not is_private and (mailer.require_tls or exposed):
            raise MailRefused(
                f"The mail server {mailer} offers no encryption, so nothing was sent to it. "
                "Use smtps://, or accept the risk with ?auto_tls=false."
            )
        if not (mailer.username + mailer.password).isascii():
            # smtplib's own login takes only ASCII.
            proof = _base64(f"\0{mailer.username}\0{mailer.password}")
            _expect(smtp.docmd("AUTH", f"PLAIN {proof}"), 235)
        elif mailer.username:
            smtp.login(mailer.username, mailer.password)
    except BaseException:
        smtp.close()
        raise
    return smtp


def _tls(mailer: Mailer) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=mailer.cafile)
    if not mailer.verify_peer:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _begin(smtp: smtplib.SMTP, mail: PackedMail, recipients: Sequence[str]) -> None:
    is_ascii = mail.source.isascii() and mail.sender.isascii()
    options = []
    if smtp.has_extn("smtputf8") and not (is_ascii and "".join(recipients).isascii()):
        options = ["SMTPUTF8", "BODY=8BITMIME"]
    elif not (mail.sender + mail.source.partition("\r\n\r\n")[0]).isascii():
        raise MailRefused(_NO_UTF8.text)
    _expect(smtp.mail(mail.sender, options), 250)


def _begins_again(
    smtp: smtplib.SMTP, last_used: float, mail: PackedMail, recipients: Sequence[str]
) -> bool:
    """Nothing has been sent yet, so any trouble here only calls for a new connection."""
    if time.monotonic() - last_used < _LONGEST_IDLE:
        with suppress(OSError):
            _begin(smtp, mail, recipients)
            return True
    return False


def _finish(smtp: smtplib.SMTP, mail: PackedMail, recipients: Sequence[str]) -> Report:
    refused = {}
    for recipient in recipients:
        can_be_named = recipient.isascii() or smtp.has_extn("smtputf8")
        answer = _answer(*smtp.rcpt(recipient)) if can_be_named else _NO_UTF8
        if answer.code not in (250, 251):
            refused[recipient] = answer
    accepted = [recipient for recipient in recipients if recipient not in refused]
    if not accepted:
        return Report([], refused, "")
    answer = _expect(smtp.data(mail.source.encode(errors="surrogateescape")), 250)
    return Report(accepted, refused, str(answer))
