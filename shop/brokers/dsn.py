"""From the transport settings to the place where each queue's jobs wait."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from sqlalchemy import URL

from shop.config import Config, positive_number, variable_part
from shop.db.leases import LeaseTerms
from shop.db.urls import parse_url
from shop.errors import ConfigurationError, unknown_name

MAIN = "async"
HEAVY = "async_heavy"
RESERVED = ("heavy", "failure", "failed", "scheduler")
QUEUE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9._-]{0,89}")
MAIN_VARIABLE = "MESSENGER_TRANSPORT_DSN"
FAILURE_VARIABLE = "MESSENGER_FAILURE_TRANSPORT_DSN"

Kind = Literal["sync", "sql", "redis", "amqp"]
_SCHEMES: dict[str, Kind] = {
    "sync": "sync",
    "sql": "sql",
    "doctrine": "sql",
    "redis": "redis",
    "rediss": "redis",
    "amqp": "amqp",
    "amqps": "amqp",
}
_PORTS = {"redis": 6379, "rediss": 6379, "amqp": 5672, "amqps": 5671}
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_OPTIONS = {"sync": (), "sql": ("queue_name",), "redis": ("dbindex", *_TLS_OPTIONS)} | {
    "amqp": ("cacert", *_TLS_OPTIONS)
}


@dataclass(frozen=True)
class Server:
    host: str
    port: int
    # Redis's database index, or RabbitMQ's virtual host.
    space: str
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: bool = False
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Place:
    queue: str
    kind: Kind
    # What the table or the broker calls this queue.
    name: str
    server: Server | None = None
    terms: LeaseTerms = field(default=LeaseTerms(60))

    @property
    def row_name(self) -> str:
        """The `queue` column of its jobs in SQL."""
        return self.name if self.kind == "sql" else self.queue

    def __str__(self) -> str:
        if self.server:
            return (
                f"{self.kind}://{self.server}/{self.server.space.strip('/') or '%2f'}/{self.name}"
            )
        return f"sql://default?queue_name={self.name}" if self.kind == "sql" else "no queue"


def parse_dsn(text: str, queue: str = MAIN, variable: str = MAIN_VARIABLE) -> Place:
    if not text.strip():
        return Place(queue, "sync", queue)
    try:
        return _parse(urlsplit(text.strip()), queue)
    except ConfigurationError as error:
        raise ConfigurationError(f"{variable}: {error}") from None
    except ValueError:
        # The library's message may quote a piece of the password.
        raise ConfigurationError(
            f"{variable} is not a valid URL. Check its port, and percent-encode any "
            "/ ? # [ or ] in its password."
        ) from None


def _parse(url: SplitResult, queue: str) -> Place:
    kind = _SCHEMES.get(url.scheme)
    if kind is None:
        raise ConfigurationError(
            "this is no known transport. Leave it empty for no queue, or use sql://default, "
            "redis://host:6379/messages or amqp://user:password@host:5672/%2f/messages."
        )
    if "@" in url.path + url.query + url.fragment:
        raise ValueError("an unescaped password")
    options = dict(parse_qsl(url.query, keep_blank_values=True))
    known = ("redeliver_timeout", "auto_setup", *_OPTIONS[kind])
    for name in options.keys() - set(known):
        raise ConfigurationError(unknown_name("option", name, known))
    timeout = positive_number(options.get("redeliver_timeout", "60"), "redeliver_timeout")
    if timeout < 1:
        raise ConfigurationError("redeliver_timeout is in seconds, and must be 1 or more.")
    server = None
    name = options.get("queue_name", queue)
    if kind == "sql" and (url.netloc.lower() != "default" or url.path.strip("/")):
        raise ConfigurationError(
            "the only SQL connection is `default`, the database of DATABASE_URL. "
            "Write sql://default."
        )
    if kind in ("redis", "amqp"):
        space, name = (_redis_path if kind == "redis" else _amqp_path)(url.path, options)
        server = _server(url, space, options)
    if not re.fullmatch(r"[\w.:-]{1,95}", name, re.ASCII) or name.endswith((".DQ", ".XQ")):
        raise ConfigurationError("a queue's name takes up to 95 letters, digits, and . : _ or -.")
    return Place(queue, kind, name, server, LeaseTerms(timeout))


def _redis_path(path: str, options: Mapping[str, str]) -> tuple[str, str]:
    parts = [unquote(part) for part in path.split("/") if part]
    indexes = [options["dbindex"]] if "dbindex" in options else []
    if parts and parts[0].isdecimal():
        indexes.append(parts.pop(0))
    if len(parts) > 1 or len(set(indexes)) > 1 or not all(map(str.isdecimal, indexes)):
        raise ConfigurationError(
            "write redis://host:6379/<name>, redis://host:6379/<index>, "
            "or redis://host:6379/<name>?dbindex=<index>."
        )
    return str(int(indexes[0])) if indexes else "0", parts[0] if parts else "messages"


def _amqp_path(path: str, _options: Mapping[str, str]) -> tuple[str, str]:
    parts = [unquote(part) for part in path.removeprefix("/").removesuffix("/").split("/")]
    if len(parts) > 2:
        raise ConfigurationError(
            "write amqp://user:password@host:5672/<vhost>/<name>, with %2f for the vhost /."
        )
    return parts[0] or "/", parts[1] if len(parts) == 2 else "messages"


def _server(url: SplitResult, space: str, options: Mapping[str, str]) -> Server:
    if not url.hostname:
        raise ConfigurationError(f"name the host, as in {url.scheme}://localhost.")
    username, password = url.username, url.password
    if password is None and url.scheme.startswith("redis"):
        # Symfony writes redis://password@host.
        username, password = None, username
    return Server(
        url.hostname,
        url.port or _PORTS[url.scheme],
        space,
        unquote(username) if username else None,
        unquote(password) if password else None,
        tls=url.scheme in ("rediss", "amqps"),
        ca_file=options.get("ssl_ca_certs") or options.get("cacert"),
        cert_file=options.get("ssl_certfile"),
        key_file=options.get("ssl_keyfile"),
    )


def place_of(queue: str, config: Config) -> Place:
    if queue != MAIN:
        variable = f"MESSENGER_{'HEAVY' if queue == HEAVY else variable_part(queue)}_TRANSPORT_DSN"
        if own := config.get(variable):
            return parse_dsn(own, queue, variable)
    main = parse_dsn(config.get(MAIN_VARIABLE))
    if queue == MAIN:
        return main
    if main.server is None and main.name == MAIN:
        return replace(main, queue=queue, name=queue)
    return replace(main, queue=queue, name=f"{main.name}_{'heavy' if queue == HEAVY else queue}")


def check_distinct(places: Iterable[Place]) -> None:
    taken: dict[object, Place] = {}
    for place in places:
        addresses: list[object] = [place.row_name]
        if server := place.server:
            host = "localhost" if server.host in ("127.0.0.1", "::1") else server.host
            addresses.append((host, server.port, server.space, place.name))
        for address in addresses:
            other = taken.setdefault(address, place)
            if other.queue != place.queue:
                raise ConfigurationError(
                    f'The queues "{other.queue}" and "{place.queue}" resolve to the same place, '
                    f"{place}. Give one of them another name in its MESSENGER_*_TRANSPORT_DSN."
                )


def failure_url(config: Config) -> URL | None:
    """The failed jobs' own database, if they have one."""
    text = config.get(FAILURE_VARIABLE)
    if not text:
        return None
    if text.lower().startswith(("sql://", "doctrine://")):
        parse_dsn(text, variable=FAILURE_VARIABLE)
        return None
    return parse_url(text, FAILURE_VARIABLE)
