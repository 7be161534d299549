"""The settings that come from outside the database.

A host's `app.config` wins over the environment, which wins over `.env.local`,
which wins over `.env`. They are read once, when a Shop is made.
"""

import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, tzinfo
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, available_timezones

from dotenv import dotenv_values

from shop.errors import ConfigurationError

VERSION = "0.3.0"
ENVIRONMENTS = ("dev", "test", "prod")
CATALOG = "shop.catalog"


def variable_part(name: str) -> str:
    """How a queue, a task or a channel is spelled inside a variable's name."""
    return re.sub(r"[^A-Za-z0-9]", "_", name).upper()


def hide_passwords(text: str) -> str:
    """Greedy up to the last `@`, since people leave that sign unescaped in passwords."""
    text = re.sub(r"(://[^\s:/]*):\S*@", r"\1:***@", text)
    return re.sub(r"(?i)([?&]\w*(?:password|passwd|secret|token)=)[^&\s]*", r"\1***", text)


def positive_number(text: str, what: str, *, zero_allowed: bool = False) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not (0 <= number < 1e9) or (number == 0 and not zero_allowed):
        raise ConfigurationError(f'{what} must be a positive number, and "{text}" is not.')
    return number


BOOLEANS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off", ""), False
)


def as_bool(text: str) -> bool | None:
    return BOOLEANS.get(text.strip().lower())


def flag(options: Mapping[str, str], name: str, default: bool) -> bool:
    """Among a DSN's options."""
    if (value := as_bool(options.get(name, str(default)))) is None:
        raise ConfigurationError(f"{name} is true or false.")
    return value


def zone_named(name: str, what: str) -> tzinfo:
    if name.upper() == "UTC":
        return UTC
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name)
    for known in available_timezones():
        if known.lower() == name.lower():
            return ZoneInfo(known)
    raise ConfigurationError(f'{what} is "{name}". Use a name such as Europe/Paris.')


class Config:
    def __init__(self, host: Mapping[str, object] | None = None) -> None:
        self.folder = Path.cwd()
        self.files = [name for name in (".env", ".env.local") if (self.folder / name).is_file()]
        values: dict[str, object] = {}
        environment = dict(os.environ)
        for name in self.files:
            found = self._read(name)
            values |= found
            if name == ".env" and "FLASK_RUN_FROM_CLI" in environment:
                # The `flask` command copies .env into the environment, above .env.local.
                environment = dict(environment.items() - found.items())
        values |= environment
        values |= {name: value for name, value in (host or {}).items() if value is not None}
        self._values = values
        self._host = host or {}

    def _read(self, name: str) -> dict[str, str]:
        try:
            found = dotenv_values(self.folder / name, encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise ConfigurationError(
                f"{name} cannot be read ({type(error).__name__}). "
                "Save it as UTF-8, readable by this user."
            ) from None
        return {key: value for key, value in found.items() if value is not None}

    def get(self, name: str, default: str = "") -> str:
        """The value as text. The default stands for an absent variable, not an empty one."""
        value = self._values.get(name)
        if value is None:
            return default
        if isinstance(value, list | tuple):
            return ",".join(map(str, value))
        if hasattr(value, "render_as_string"):
            return str(value.render_as_string(hide_password=False))
        return str(value).strip()

    def as_given(self, name: str) -> object:
        return self._values.get(name)

    def items(self, name: str, default: str = "") -> list[str]:
        return list(dict.fromkeys(re.findall(r"[^\s,;]+", self.get(name, default))))

    def names_starting(self, prefix: str) -> list[str]:
        return sorted(name for name in self._values if name.startswith(prefix))

    @cached_property
    def environment(self) -> str:
        typed = self.get("APP_ENV").lower() or "prod"
        name = {"production": "prod", "development": "dev", "testing": "test"}.get(typed, typed)
        if name not in ENVIRONMENTS:
            raise ConfigurationError(f'APP_ENV is "{typed}". Set it to dev, test or prod.')
        return name

    @property
    def database_url(self) -> str:
        return self.get("DATABASE_URL") or "sqlite:///var/shop.db"

    @property
    def data_folder(self) -> Path:
        return self.folder / Path(self.get("SHOP_DATA_DIR") or "var").expanduser()

    @property
    def locale(self) -> str:
        return self.get("DEFAULT_LOCALE").replace("-", "_") or "en"

    @property
    def release(self) -> str:
        """Tells one deployment from the next: release folders differ once links are resolved."""
        return self.get("SHOP_RELEASE") or f"{self.folder} (shop-jobs {VERSION})"

    @cached_property
    def default_uri(self) -> str:
        uri = self.get("DEFAULT_URI") or self._uri_from_flask()
        try:
            parts = urlsplit(uri)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise ConfigurationError(
                f'DEFAULT_URI is "{hide_passwords(uri)}". '
                "Give the shop's whole address, such as https://shop.example."
            )
        return parts.geturl().rstrip("/")

    def _uri_from_flask(self) -> str:
        """From the app alone: a CGI server puts a SERVER_NAME in the environment too."""
        scheme = self._host.get("PREFERRED_URL_SCHEME") or "http"
        server = self._host.get("SERVER_NAME") or "localhost:8000"
        return f"{scheme}://{server}/{str(self._host.get('APPLICATION_ROOT') or '').lstrip('/')}"

    @cached_property
    def timezone(self) -> tzinfo:
        return zone_named(self.get("SHOP_TIMEZONE") or "UTC", "SHOP_TIMEZONE")

    @cached_property
    def retry_delays(self) -> tuple[float, ...]:
        waits = re.findall(r"[^\s,;]+", self.get("MESSENGER_RETRY_DELAYS") or "30,120,480")
        what = "Each of MESSENGER_RETRY_DELAYS (seconds, such as 30,120,480)"
        return tuple(positive_number(wait, what, zero_allowed=True) for wait in waits)

    @cached_property
    def keep_seconds(self) -> float | None:
        if not (days := self.get("SHOP_KEEP_DAYS").replace(",", ".")):
            return None
        return positive_number(days, "SHOP_KEEP_DAYS", zero_allowed=True) * 86400

    @cached_property
    def logs_as_json(self) -> bool:
        return self._choice("SHOP_LOG_FORMAT", "text", "json") == "json"

    @cached_property
    def logs_whole_exceptions(self) -> bool:
        choices = ("full", "safe") if self.environment == "dev" else ("safe", "full")
        return self._choice("SHOP_LOG_EXCEPTIONS", *choices) == "full"

    def _choice(self, name: str, default: str, other: str) -> str:
        if (typed := self.get(name).lower() or default) not in (default, other):
            raise ConfigurationError(f'{name} is "{typed}". Set it to {default} or {other}.')
        return typed

    def check(self) -> None:
        """Meet a wrong setting at start-up, not in the middle of a job."""
        _ = self.environment, self.default_uri, self.timezone, self.retry_delays, self.keep_seconds
        _ = self.logs_as_json, self.logs_whole_exceptions
