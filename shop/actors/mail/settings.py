"""Which mail server to use: the environment's, else the database's, else Flask-Mail's."""

import hashlib
import ipaddress
import re
from dataclasses import dataclass, field, replace
from email import utils
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlsplit

from shop.actors.mail.addresses import check_sender
from shop.actors.mail.troubles import end_trouble
from shop.brokers.sql.flow import Flow, Rate
from shop.config import Config, positive_number
from shop.errors import ConfigurationError, Refused, ShopError, unknown_name
from shop.jobs.controls import stop_workers
from shop.jobs.runtime import Runtime, stand_ins
from shop.jobs.settings import as_bool, set_setting, setting_of
from shop.jobs.transactions import transaction

DSN, MAILING_DSN, FROM = "MAILER_DSN", "MAILING_MAILER_DSN", "MAILER_FROM"
_TLS_OPTIONS = ("auto_tls", "require_tls", "verify_peer", "cafile")
_OPTIONS = (*_TLS_OPTIONS, "timeout", "max_per_second", "local_domain", "auth")


@dataclass(frozen=True)
class Mailer:
    scheme: str
    host: str = ""
    port: int = 0
    username: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    auto_tls: bool = True
    require_tls: bool = False
    verify_peer: bool = True
    cafile: str | None = None
    timeout: float = 30
    max_per_second: float | None = None
    local_domain: str | None = None
    uses_oauth: bool = False

    def __str__(self) -> str:
        return "null://" if self.is_null else f"{self.scheme}://{self.host}:{self.port}"

    @property
    def account(self) -> str:
        """Tells two users of one server apart, and names neither."""
        return f"{str(self)[:150]} {hashlib.sha256(self.username.encode()).hexdigest()[:8]}"

    @property
    def is_null(self) -> bool:
        return self.scheme == "null"

    @property
    def is_local(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


def parse_mailer(text: str, variable: str = DSN) -> Mailer:
    try:
        return _parse(urlsplit(text.strip()))
    except ConfigurationError as error:
        raise Refused(f"{variable}: {error}") from None
    except ValueError:
        # The library's message may quote a piece of the password.
        raise Refused(
            f"{variable} is not a valid URL. Check its port, and percent-encode any "
            "/ ? # [ or ] in its password."
        ) from None


def _parse(url: SplitResult) -> Mailer:
    if url.scheme == "null":
        return Mailer("null")
    is_smtp = url.scheme in ("smtp", "smtps")
    if is_smtp and "@" in url.path + url.query + url.fragment:
        raise ValueError("an unescaped password")
    if not (is_smtp and url.hostname):
        raise ConfigurationError(
            "name one SMTP server, as smtp://user:password@host:587 or smtps://host, or null://."
        )
    options = dict(parse_qsl(url.query))
    for name in options.keys() - set(_OPTIONS):
        raise ConfigurationError(unknown_name("option", name, _OPTIONS))

    def flag(name: str, default: str) -> bool:
        if (value := as_bool(options.get(name, default))) is None:
            raise ConfigurationError(f"{name} is true or false.")
        return value

    rate = positive_number(options.get("max_per_second", "0"), "max_per_second", zero_allowed=True)
    if (auth := options.get("auth", "").lower()) not in ("", "xoauth2") or (
        auth and not url.username
    ):
        raise ConfigurationError("auth can only be xoauth2, and needs the user before the host.")
    if not re.fullmatch(r"[\w.:\[\]-]*", local_domain := options.get("local_domain", ""), re.ASCII):
        raise ConfigurationError(
            "local_domain is this machine's full name, as in web.shop.example."
        )
    return Mailer(
        # Port 465 speaks TLS from its first byte, whatever the scheme says.
        "smtps" if url.port == 465 else url.scheme,
        url.hostname,
        url.port or (465 if url.scheme == "smtps" else 25),
        unquote(url.username or ""),
        unquote(url.password or ""),
        auto_tls=flag("auto_tls", "true"),
        require_tls=flag("require_tls", "false"),
        verify_peer=flag("verify_peer", "true"),
        cafile=options.get("cafile"),
        timeout=positive_number(options.get("timeout", "30"), "timeout"),
        max_per_second=rate or None,
        local_domain=local_domain or None,
        uses_oauth=bool(auth),
    )


def mail_setting(runtime: Runtime, name: str) -> str:
    return runtime.config.get(name) or setting_of(runtime, name) or ""


def default_sender(runtime: Runtime) -> str:
    theirs = runtime.config.as_given("MAIL_DEFAULT_SENDER") or ""
    if isinstance(theirs, tuple | list):
        theirs = f'"{utils.quote(theirs[0])}" <{theirs[1]}>'
    return mail_setting(runtime, FROM) or str(theirs)


def _flask_mails_server(config: Config) -> Mailer | None:
    if not (host := config.get("MAIL_SERVER")):
        return None
    if as_bool(config.get("MAIL_SUPPRESS_SEND", config.get("TESTING"))):
        return Mailer("null")
    starts_tls = bool(as_bool(config.get("MAIL_USE_TLS")))
    if not (port := config.get("MAIL_PORT") or "25").isdecimal() or int(port) >= 2**16:
        raise Refused("MAIL_PORT is a number, usually 587 or 465.")
    return Mailer(
        "smtps" if as_bool(config.get("MAIL_USE_SSL")) else "smtp",
        host,
        int(port),
        config.get("MAIL_USERNAME"),
        config.get("MAIL_PASSWORD"),
        auto_tls=starts_tls,
        require_tls=starts_tls,
    )


def _chosen(runtime: Runtime, for_mailing: bool) -> Mailer | None:
    if for_mailing and (own := runtime.config.get(MAILING_DSN)):
        return parse_mailer(own, MAILING_DSN)
    text = mail_setting(runtime, DSN)
    return parse_mailer(text) if text else _flask_mails_server(runtime.config)


def usable_mailer(runtime: Runtime, for_mailing: bool = False) -> Mailer:
    if stand_ins:
        return Mailer("null")
    mailer = _chosen(runtime, for_mailing)
    if mailer is None:
        raise Refused(
            "No mail server is set. Set MAILER_DSN, or save the mail settings in the back office."
        )
    if mailer.is_null and runtime.config.environment == "prod" and not runtime.app.testing:
        raise Refused(
            "The mailer is null://, which discards mail, and APP_ENV is prod. "
            "Set MAILER_DSN to a real server."
        )
    return mailer


def describe_mailer(runtime: Runtime, for_mailing: bool = False) -> str:
    """With no credential in it."""
    try:
        return str(_chosen(runtime, for_mailing) or "none")
    except Refused:
        return "invalid"


def account_of(runtime: Runtime, for_mailing: bool) -> str:
    """Empty if there is no usable mailer."""
    try:
        return mailer.account if (mailer := _chosen(runtime, for_mailing)) else ""
    except Refused:
        return ""


def is_null_mailer(runtime: Runtime) -> bool:
    return "null://" in (describe_mailer(runtime), describe_mailer(runtime, for_mailing=True))


def mailer_flow(runtime: Runtime, for_mailing: bool = False) -> Flow | None:
    try:
        mailer = _chosen(runtime, for_mailing)
    except ShopError:
        # The delivery will say what is wrong. The sender's request must not fail for it.
        return None
    if mailer is None or (most := mailer.max_per_second) is None:
        return None
    rate = Rate(int(most), 1) if most >= 1 else Rate(1, 1 / most)
    # One server has one limit, for order mail and mailings together.
    return Flow(rate=rate, budget=str(mailer)[:150])


@dataclass(frozen=True)
class ServerForm:
    """The saved settings, as a person fills them in."""

    host: str = ""
    port: str = "587"
    # "starttls", "tls" or "none".
    security: str = "starttls"
    username: str = ""
    password: str = field(default="", repr=False)
    sender: str = ""


def saved_server(runtime: Runtime) -> ServerForm:
    sender = setting_of(runtime, FROM) or ""
    try:
        saved = parse_mailer(setting_of(runtime, DSN) or "")
    except Refused:
        return ServerForm(sender=sender)
    security = "tls" if saved.scheme == "smtps" else "starttls" if saved.auto_tls else "none"
    return ServerForm(saved.host, str(saved.port), security, saved.username, saved.password, sender)


def save_server(runtime: Runtime, typed: ServerForm) -> None:
    """An empty password keeps the saved one. The workers restart."""
    if not re.fullmatch(r"[\w.-]+|[0-9a-fA-F:]+", typed.host):
        raise Refused("The server is a host's name alone, such as smtp.example.com.").about("host")
    if not re.fullmatch(r"[0-9]{1,5}", typed.port) or not 0 < int(typed.port) < 2**16:
        raise Refused("The port is a number, usually 587 or 465.").about("port")
    check_sender(typed.sender)
    saved, password = saved_server(runtime), typed.password
    if typed.username and not password:
        # Or whoever may edit this form could have the saved password sent to their own server.
        if replace(typed, sender="") != replace(saved, sender="", password=""):
            raise Refused("Type the password, since the server or the user has changed.").about(
                "password"
            )
        password = saved.password
    user = f"{quote(typed.username, '')}:{quote(password, '')}@" if typed.username else ""
    address = f"{user}{f'[{typed.host}]' if ':' in typed.host else typed.host}:{typed.port}"
    forms = {"tls": "smtps://{}", "none": "smtp://{}?auto_tls=false"}
    dsn = forms.get(typed.security, "smtp://{}?require_tls=true").format(address)
    parse_mailer(dsn)
    with transaction() as session:
        end_trouble(session.connection())
        set_setting(DSN, dsn)
        set_setting(FROM, typed.sender)
        stop_workers()
