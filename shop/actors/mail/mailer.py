"""A mail server, and the DSN that names it."""

import hashlib
import ipaddress
import re
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from shop.config import flag, positive_number
from shop.errors import ConfigurationError, Refused, unknown_name
from shop.texts import Text

_TLS_OPTIONS = ("auto_tls", "require_tls", "verify_peer", "cafile")
_OPTIONS = (*_TLS_OPTIONS, "timeout", "max_per_second", "local_domain", "auth")


@dataclass(frozen=True)
class Mailer:
    scheme: str
    host: str = ""
    port: int = 0
    username: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    # With None, only at a public address.
    auto_tls: bool | None = True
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


@lru_cache(maxsize=8)
def parse_mailer(text: str, variable: str) -> Mailer:
    try:
        return _parse(urlsplit(text.strip()))
    except ConfigurationError as error:
        raise Refused(f"{variable}: {error}") from None
    except ValueError:
        # The library's message may quote a piece of the password.
        raise Refused(
            Text(
                "{} is not a valid URL. Check its port, and percent-encode any / ? # [ or ] in "
                "its password.",
                variable,
            )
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
        auto_tls=flag(options, "auto_tls", default=True),
        require_tls=flag(options, "require_tls", default=False),
        verify_peer=flag(options, "verify_peer", default=True),
        cafile=options.get("cafile"),
        timeout=positive_number(options.get("timeout", "30"), "timeout"),
        max_per_second=rate or None,
        local_domain=local_domain or None,
        uses_oauth=bool(auth),
    )
