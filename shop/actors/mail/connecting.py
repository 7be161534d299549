"""Opening an SMTP connection: the greeting, TLS and the login. Any failure is `ServerTrouble`."""

import base64
import ipaddress
import re
import smtplib
import socket
import ssl
from collections.abc import Callable
from functools import cache
from typing import TypeVar
from urllib.parse import quote

from shop.actors.mail.answers import ServerTrouble, SmtpReply, without_addresses
from shop.actors.mail.mailer import Mailer
from shop.errors import chain_of, summary_of
from shop.host.runtime import current_runtime
from shop.texts import Text

F = TypeVar("F", bound=Callable[[], str])

_token_functions: list[Callable[[], str]] = []


def oauth_token(function: F) -> F:
    """Call this function for an access token, at each login of a DSN with `?auth=xoauth2`."""
    _token_functions[:] = [function]
    return function


def connect(mailer: Mailer) -> smtplib.SMTP:
    smtp, secrets = None, [mailer.password]
    try:
        address = (mailer.host, mailer.port, "unset")
        smtp = (
            smtplib.SMTP_SSL(*address, timeout=mailer.timeout, context=_tls(mailer))
            if mailer.scheme == "smtps"
            else smtplib.SMTP(*address, timeout=mailer.timeout)
        )
        _greet(smtp, mailer)
        if mailer.uses_oauth:
            secrets.append(_access_token())
        if mailer.username:
            _log_in(smtp, mailer, secrets[-1])
    except BaseException as error:
        if smtp:
            smtp.close()
        if isinstance(error, smtplib.SMTPResponseException):
            answer = SmtpReply.of(error.smtp_code, error.smtp_error)
            raise trouble_of(mailer, answer, secrets[-1]) from None
        if isinstance(error, OSError | UnicodeError):
            raise ServerTrouble(in_words(mailer, error)) from None
        raise
    return smtp


def trouble_of(mailer: Mailer, answer: SmtpReply, secret: str = "") -> ServerTrouble:
    words = without_addresses(without_credentials(mailer, str(answer), secret))[:900]
    return ServerTrouble(Text("The mail server answered: {}", words), answer.code)


def _greet(smtp: smtplib.SMTP, mailer: Mailer) -> None:
    assert smtp.sock
    ours = smtp.sock.getsockname()[0]
    literal = f"[IPv6:{ours}]" if ":" in ours else f"[{ours}]"
    smtp.local_hostname = mailer.local_domain or _full_name() or literal
    smtp.ehlo_or_helo_if_needed()
    if mailer.scheme == "smtps":
        return
    is_public = _is_public(smtp.sock.getpeername()[0])
    wants_tls = is_public if mailer.auto_tls is None else mailer.auto_tls
    if wants_tls and smtp.has_extn("starttls"):
        smtp.starttls(context=_tls(mailer))
        smtp.ehlo_or_helo_if_needed()
    elif mailer.require_tls or (
        wants_tls and (is_public or (mailer.username and not mailer.is_local))
    ):
        raise ServerTrouble(
            Text(
                "The mail server {} offers no encryption, so nothing was sent to it. Use "
                "smtps://, or accept the risk with ?auto_tls=false.",
                mailer,
            )
        )


def _is_public(address: str) -> bool:
    return ipaddress.ip_address(address).is_global


@cache
def _full_name() -> str | None:
    """Servers refuse a bare name and `localhost`, and take an address in their place."""
    name = socket.getfqdn()
    return name if re.fullmatch(r"(?!localhost)[\w-]+(\.[\w-]+)+", name, re.ASCII) else None


def _tls(mailer: Mailer) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=mailer.cafile)
    if not mailer.verify_peer:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _access_token() -> str:
    current_runtime().modules.load()
    if not _token_functions:
        raise ServerTrouble(
            "The DSN has auth=xoauth2, and no function gives its token. "
            "Decorate one with shop.mail.oauth_token."
        )
    try:
        return str(_token_functions[0]())
    except Exception as error:
        raise ServerTrouble(Text("No access token could be had: {}.", summary_of(error))) from None


def _log_in(smtp: smtplib.SMTP, mailer: Mailer, secret: str) -> None:
    """By one method. smtplib tries each in turn, and a provider counts every failure."""
    offered = smtp.esmtp_features.get("auth", "").upper().split()
    name = mailer.username
    if not offered:
        raise ServerTrouble(
            Text(
                "The mail server {} offers no login. Check its port and its encryption, or "
                "leave the user out.",
                mailer,
            )
        )
    if mailer.uses_oauth:
        lines = [f"AUTH XOAUTH2 {_base64(_oauth_proof(name, secret))}", ""]
    elif "PLAIN" in offered:
        lines = [f"AUTH PLAIN {_base64(_plain_proof(name, secret))}"]
    elif "LOGIN" in offered:
        lines = ["AUTH LOGIN", _base64(name), _base64(secret)]
    else:
        smtp.login(name, secret)
        return
    for line in lines:
        if (reply := smtp.docmd(line))[0] != 334:
            break
    if reply[0] != 235:
        raise smtplib.SMTPResponseException(*reply)


def _plain_proof(name: str, secret: str) -> str:
    return f"\0{name}\0{secret}"


def _oauth_proof(name: str, secret: str) -> str:
    return f"user={name}\1auth=Bearer {secret}\1\1"


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def without_credentials(mailer: Mailer, text: str, secret: str = "") -> str:
    name = mailer.username
    if secret := secret or mailer.password:
        sent = (_plain_proof(name, secret), _oauth_proof(name, secret), secret, name)
        for each in (*map(_base64, filter(None, sent)), quote(secret, safe=""), secret):
            text = text.replace(each, "***")
    return re.sub(rf"(?<![\w.]){re.escape(name)}(?!\w)", "***", text) if name else text


def in_words(mailer: Mailer, error: BaseException) -> str:
    """A socket's or TLS's error, with its likely cause."""

    def is_a(kind: type[BaseException]) -> bool:
        return any(isinstance(link, kind) for link in chain_of(error))

    server = Text("The mail server {}", mailer)
    if isinstance(error, ssl.SSLCertVerificationError):
        return Text(
            "{} has a certificate that is not trusted ({}). Check the server's name, or "
            "give its authority with ?cafile=.",
            server,
            error.verify_message,
        )
    if is_a(ssl.SSLError):
        return Text(
            "{} does not speak TLS there. Port 587 needs STARTTLS (smtp://), and port 465 "
            "needs SSL/TLS (smtps://).",
            server,
        )
    if is_a(socket.gaierror) or is_a(UnicodeError):
        return Text("{} was not found. Check its name.", server)
    if is_a(ConnectionRefusedError):
        return Text(
            "{} refuses the connection. Check that it is running, and check its port.", server
        )
    if is_a(TimeoutError):
        return Text(
            "{} gave no answer in time. A firewall may block its port, or it may expect "
            "SSL/TLS (smtps://) there.",
            server,
        )
    if is_a(FileNotFoundError):
        return Text("{} cannot be checked, as the cafile does not exist.", server)
    return Text(
        "{} could not be reached, or has hung up. Check its port and its encryption.", server
    )
