"""The mail settings that the back office saves."""

import re
from dataclasses import dataclass, field, replace
from urllib.parse import quote

from shop.actors.mail.addresses import check_sender
from shop.actors.mail.mailer import parse_mailer
from shop.actors.mail.settings import DSN, FROM
from shop.actors.mail.troubles import end_trouble
from shop.errors import Refused
from shop.host.controls import stop_workers
from shop.host.runtime import Runtime
from shop.host.settings import set_setting, setting_of
from shop.host.transactions import transaction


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
        saved = parse_mailer(setting_of(runtime, DSN) or "", DSN)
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
    if typed.password and not typed.username:
        raise Refused("A password needs its user. Type that too.").about("username")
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
    parse_mailer(dsn, DSN)
    with transaction() as session:
        end_trouble(session.connection())
        set_setting(DSN, dsn)
        set_setting(FROM, typed.sender)
        stop_workers()
