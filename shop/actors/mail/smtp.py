"""Handing a mail to an SMTP server, on a connection that its thread may keep."""

import smtplib
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from shop.actors.mail.answers import MailDeferred, MailRefused, NoSuchMailbox, SmtpReply
from shop.actors.mail.connecting import connect, in_words, trouble_of, without_credentials
from shop.actors.mail.mailer import Mailer
from shop.actors.mail.packing import PackedMail
from shop.texts import Text

# Firewalls forget a silent connection without telling either end.
_LONGEST_IDLE = 60
# RFC 5321. A server that is given up on by then may yet deliver, and the retry doubles the mail.
_AFTER_DATA = 600
_NO_UTF8 = SmtpReply(553, "This mail server lacks SMTPUTF8, which an accented address needs.")
_kept = threading.local()


class SmtpReport(NamedTuple):
    accepted: list[str]
    refused: dict[str, SmtpReply]
    answer: str


def hand_over(
    mailer: Mailer, mail: PackedMail, recipients: Sequence[str], keep: bool
) -> SmtpReport:
    """With `keep`, this thread's connection stays open for its next mail."""
    if mailer.is_null:
        return SmtpReport(list(recipients), {}, "The mailer is null://, so the mail was discarded.")
    # Taken out, and put back only after a whole exchange: a late answer would pass for the next.
    kept = vars(_kept).setdefault("connections", {})
    smtp, last_used = kept.pop(mailer, (None, 0))
    try:
        if smtp and not _begins_again(smtp, last_used, mail, recipients):
            smtp.close()
            smtp = None
        if smtp is None:
            smtp = connect(mailer)
            _begin(smtp, mail, recipients)
        report = _finish(smtp, mail, recipients)
        if keep and report.accepted:
            kept[mailer], smtp = (smtp, time.monotonic()), None
        elif smtp.sock:
            with suppress(OSError):
                smtp.sock.settimeout(1)
                smtp.quit()
        return report._replace(answer=without_credentials(mailer, report.answer))
    except smtplib.SMTPResponseException as error:
        if (answer := SmtpReply.of(error.smtp_code, error.smtp_error)).is_about_our_account:
            raise trouble_of(mailer, answer) from None
        raise refusal(mailer, {"": answer}) from None
    except OSError as error:
        raise MailDeferred(in_words(mailer, error)) from None
    finally:
        if smtp:
            smtp.close()


def refusal(mailer: Mailer, refused: dict[str, SmtpReply]) -> MailDeferred | MailRefused:
    """Final only if every answer is."""
    answers = "; ".join(f"{each}{who and f' (for {who})'}" for who, each in refused.items())
    text = Text("The mail server answered: {}", without_credentials(mailer, answers))
    code = min(answer.code for answer in refused.values())
    are_dead = all(who and answer.says_no_such_mailbox for who, answer in refused.items())
    error: MailDeferred | MailRefused = (
        MailDeferred(text) if code < 500 else NoSuchMailbox(text) if are_dead else MailRefused(text)
    )
    error.smtp_code = code
    return error


def _expect(reply: tuple[int, bytes], *codes: int) -> SmtpReply:
    if reply[0] not in codes:
        raise smtplib.SMTPResponseException(*reply)
    return SmtpReply.of(*reply)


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


def _finish(smtp: smtplib.SMTP, mail: PackedMail, recipients: Sequence[str]) -> SmtpReport:
    refused = {}
    for recipient in recipients:
        can_be_named = recipient.isascii() or smtp.has_extn("smtputf8")
        answer = SmtpReply.of(*smtp.rcpt(recipient)) if can_be_named else _NO_UTF8
        if answer.code not in (250, 251):
            if answer.is_about_our_account:
                raise smtplib.SMTPResponseException(*answer)
            refused[recipient] = answer
    accepted = [recipient for recipient in recipients if recipient not in refused]
    if not accepted:
        return SmtpReport([], refused, "")
    assert smtp.sock
    smtp.sock.settimeout(max(_AFTER_DATA, smtp.timeout))
    answer = _expect(smtp.data(mail.source.encode(errors="surrogateescape")), 250)
    smtp.sock.settimeout(smtp.timeout)
    return SmtpReport(accepted, refused, str(answer))
