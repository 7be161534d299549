"""Handing a mail to an SMTP server, and finding out what its refusal is about."""

import os
import smtplib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from shop.actors.mail.answers import (
    MailDeferred,
    MailRefused,
    NoSuchMailbox,
    ServerTrouble,
    SmtpReply,
)
from shop.actors.mail.connecting import connect, in_words, trouble_of, without_credentials
from shop.actors.mail.mailer import Mailer
from shop.actors.mail.packing import PackedMail
from shop.actors.mail.pool import Pool
from shop.texts import Text

# RFC 5321. A server that is given up on by then may yet deliver, and the retry doubles the mail.
_AFTER_DATA = 600
_LOGIN_FAILED = (530, 534, 535)
# What servers answer, among other things, to too many connections.
_MAYBE_CROWDED = (421, 432)
_MOST_TRIES = 12
_pools: defaultdict[tuple[int, Mailer], Pool] = defaultdict(Pool)
_NO_UTF8 = SmtpReply(553, "This mail server lacks SMTPUTF8, which an accented address needs.")


class SmtpReport(NamedTuple):
    accepted: list[str]
    # Under "" if the mail itself was refused, or its sender.
    refused: dict[str, SmtpReply]
    answer: str = ""
    # A refusal that any other mail might have got too.
    in_doubt: SmtpReply | None = None


def hand_over(
    mailer: Mailer, mail: PackedMail, recipients: Sequence[str], keep: bool
) -> SmtpReport:
    """With `keep`, the connection stays open for the next mail."""
    if mailer.is_null:
        return SmtpReport(list(recipients), {}, "The mailer is null://, so the mail was discarded.")
    pool = _pools[os.getpid(), mailer] if keep else Pool()
    for tries_left in reversed(range(_MOST_TRIES)):
        with pool.turn() as kept:
            try:
                report = _on_some_connection(mailer, kept, mail, recipients, pool if keep else None)
            except ServerTrouble as trouble:
                if 400 <= trouble.smtp_code < 500 and tries_left and pool.use_fewer():
                    continue
                pool.lift_the_limit()
                raise
            if report.in_doubt and report.in_doubt.code in _MAYBE_CROWDED:
                if tries_left and pool.use_fewer():
                    continue
                pool.lift_the_limit()
            break
    return report._replace(answer=without_credentials(mailer, report.answer))


def _on_some_connection(
    mailer: Mailer,
    kept: smtplib.SMTP | None,
    mail: PackedMail,
    recipients: Sequence[str],
    pool: Pool | None,
) -> SmtpReport:
    smtp, is_reusable = kept or connect(mailer), False
    try:
        report = _exchange(mailer, smtp, mail, recipients, may_start_over=bool(kept))
        if report.accepted and pool:
            pool.keep(smtp)
            is_reusable = True
    finally:
        if not is_reusable:
            _hang_up(smtp)
    if kept and (report.in_doubt or not (report.accepted or report.refused)):
        # The server may have had enough of that one connection.
        return _on_some_connection(mailer, None, mail, recipients, pool)
    if report.in_doubt and "" not in report.refused and report.in_doubt.code == 421:
        # It has hung up after that answer, so it could not be asked on that connection.
        with suppress(OSError, ServerTrouble), closing(connect(mailer)) as another:
            _begin(another, mail, recipients)
            return (
                report._replace(in_doubt=None) if _takes_our_own_address(another, mail) else report
            )
    return report


def _hang_up(smtp: smtplib.SMTP) -> None:
    with suppress(OSError), closing(smtp):
        if smtp.sock:
            smtp.sock.settimeout(1)
            smtp.quit()


def _exchange(
    mailer: Mailer,
    smtp: smtplib.SMTP,
    mail: PackedMail,
    recipients: Sequence[str],
    may_start_over: bool,
) -> SmtpReport:
    """The report is empty if a kept connection has died before the mail was sent on it."""
    has_begun = False
    try:
        _begin(smtp, mail, recipients)
        has_begun = True
        refused = _offer(smtp, recipients)
        if not (accepted := [each for each in recipients if each not in refused]):
            answer = next(iter(refused.values()))
            are_theirs = answer is _NO_UTF8 or _takes_our_own_address(smtp, mail)
            return SmtpReport([], refused, in_doubt=None if are_theirs else answer)
        assert smtp.sock
        may_start_over = False
        smtp.sock.settimeout(max(_AFTER_DATA, smtp.timeout))
        answer = _expect(smtp.data(mail.source.encode(errors="surrogateescape")), 250)
        smtp.sock.settimeout(smtp.timeout)
        return SmtpReport(accepted, refused, str(answer))
    except smtplib.SMTPResponseException as error:
        answer = SmtpReply.of(error.smtp_code, error.smtp_error)
        if answer.code in _LOGIN_FAILED and not may_start_over:
            raise trouble_of(mailer, answer) from None
        return SmtpReport([], {"": answer}, in_doubt=answer)
    except OSError as error:
        if may_start_over:
            return SmtpReport([], {})
        # Until then the server has seen nothing of this mail, so it would drop any other too.
        raise (MailDeferred if has_begun else ServerTrouble)(in_words(mailer, error)) from None


def _offer(smtp: smtplib.SMTP, recipients: Sequence[str]) -> dict[str, SmtpReply]:
    refused = {}
    for recipient in recipients:
        can_be_named = recipient.isascii() or smtp.has_extn("smtputf8")
        answer = SmtpReply.of(*smtp.rcpt(recipient)) if can_be_named else _NO_UTF8
        if answer.code in _LOGIN_FAILED:
            raise smtplib.SMTPResponseException(*answer)
        if answer.code not in (250, 251):
            refused[recipient] = answer
    return refused


def _takes_our_own_address(smtp: smtplib.SMTP, mail: PackedMail) -> bool:
    """Then it refuses those recipients, and not us. No mail follows."""
    with suppress(OSError):
        return smtp.rcpt(mail.sender)[0] in (250, 251)
    return False


def refusal(
    mailer: Mailer, refused: dict[str, SmtpReply], are_dead: bool
) -> MailDeferred | MailRefused:
    """Final only if every answer is."""
    answers = "; ".join(f"{each}{who and f' (for {who})'}" for who, each in refused.items())
    text = Text("The mail server answered: {}", without_credentials(mailer, answers))
    code = min(answer.code for answer in refused.values())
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
