"""Which mail server to use: the environment's, else the database's, else Flask-Mail's."""

from email import utils

from shop.actors.mail.mailer import Mailer, parse_mailer
from shop.config import Config, as_bool
from shop.errors import Refused, ShopError
from shop.host.runtime import Runtime
from shop.host.settings import setting_of
from shop.jobs.flow import Flow, Rate

DSN, MAILING_DSN, FROM = "MAILER_DSN", "MAILING_MAILER_DSN", "MAILER_FROM"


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
        auto_tls=starts_tls or None,
        require_tls=starts_tls,
    )


def _chosen(runtime: Runtime, for_mailing: bool) -> Mailer | None:
    if for_mailing and (own := runtime.config.get(MAILING_DSN)):
        return parse_mailer(own, MAILING_DSN)
    text = mail_setting(runtime, DSN)
    return parse_mailer(text, DSN) if text else _flask_mails_server(runtime.config)


def is_a_rehearsal(runtime: Runtime) -> bool:
    return runtime.config.environment != "prod" or runtime.app.testing


def usable_mailer(runtime: Runtime, for_mailing: bool = False) -> Mailer:
    mailer = _chosen(runtime, for_mailing)
    if mailer is None:
        raise Refused(
            "No mail server is set. Set MAILER_DSN, or save the mail settings in the back office."
        )
    if mailer.is_null and not is_a_rehearsal(runtime):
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
