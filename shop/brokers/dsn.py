"""From the transport settings to each queue: where its jobs wait, and its limits."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from sqlalchemy import URL

from shop.config import Config, flag, positive_number, variable_part
from shop.db.leases import LeaseTerms
from shop.db.urls import parse_url
from shop.errors import ConfigurationError, unknown_name

MAIN = "async"
HEAVY = "async_heavy"
# `shop consume` takes it as it takes the name of a queue.
SCHEDULER = "scheduler"
RESERVED = ("heavy", "failure", "failed", SCHEDULER)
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
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "verify_peer")
_OPTIONS = {
    "sync": (),
    "sql": ("queue_name",),
    "redis": ("dbindex", "volatile", *_TLS_OPTIONS),
    "amqp": ("cacert", *_TLS_OPTIONS),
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
    verify_peer: bool = True
    # Use it though it may lose jobs.
    is_volatile: bool = False

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Queue:
    name: str
    kind: Kind
    # What the table or the broker calls this queue.
    stored_as: str
    server: Server | None = None
    terms: LeaseTerms = field(default=LeaseTerms(60))
    # Seconds before each retry, for the actors that set none. None stands for the shop's setting.
    retry_delays: tuple[float, ...] | None = None
    # How many of its jobs one worker may hold. None leaves that to the worker's threads.
    per_worker: int | None = None

    @property
    def row_name(self) -> str:
        """The `queue` column of its jobs in SQL."""
        return self.stored_as if self.kind == "sql" else self.name

    def __str__(self) -> str:
        if self.server:
            space = self.server.space.strip("/") or "%2f"
            return f"{self.kind}://{self.server}/{space}/{self.stored_as}"
        return f"sql://default?queue_name={self.stored_as}" if self.kind == "sql" else "no queue"


def parse_dsn(text: str, name: str = MAIN, variable: str = MAIN_VARIABLE) -> Queue:
    if not text.strip():
        return Queue(name, "sync", name)
    try:
        return _parse(urlsplit(text.strip()), name)
    except ConfigurationError as error:
        raise ConfigurationError(f"{variable}: {error}") from None
    except ValueError:
        # The library's message may quote a piece of the password.
        raise ConfigurationError(
            f"{variable} is not a valid URL. Check its port, and percent-encode any "
            "/ ? # [ or ] in its password."
        ) from None


def _parse(url: SplitResult, name: str) -> Queue:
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
    for option in options.keys() - set(known):
        raise ConfigurationError(unknown_name("option", option, known))
    timeout = positive_number(options.get("redeliver_timeout", "60"), "redeliver_timeout")
    if timeout < 1:
        raise ConfigurationError("redeliver_timeout is in seconds, and must be 1 or more.")
    server = None
    stored_as = options.get("queue_name", name)
    if kind == "sql" and (url.netloc.lower() != "default" or url.path.strip("/")):
        raise ConfigurationError(
            "the only SQL connection is `default`, the database of DATABASE_URL. "
            "Write sql://default."
        )
    if kind in ("redis", "amqp"):
        space, stored_as = (_redis_path if kind == "redis" else _amqp_path)(url.path, options)
        server = _server(url, space, options)
    if not re.fullmatch(r"[\w.:-]{1,95}", stored_as, re.ASCII) or stored_as.endswith(
        (".DQ", ".XQ")
    ):
        raise ConfigurationError("a queue's name takes up to 95 letters, digits, and . : _ or -.")
    return Queue(name, kind, stored_as, server, LeaseTerms(timeout))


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
        verify_peer=flag(options, "verify_peer", default=True),
        is_volatile=flag(options, "volatile", default=False),
    )


def queue_from_settings(name: str, config: Config) -> Queue:
    queue = _located(name, config)
    return replace(queue, retry_delays=(), per_worker=1) if name == HEAVY else queue


def _located(name: str, config: Config) -> Queue:
    if name != MAIN:
        variable = f"MESSENGER_{'HEAVY' if name == HEAVY else variable_part(name)}_TRANSPORT_DSN"
        if own := config.get(variable):
            return parse_dsn(own, name, variable)
    main = parse_dsn(config.get(MAIN_VARIABLE))
    if name == MAIN:
        return main
    if main.server is None and main.stored_as == MAIN:
        return replace(main, name=name, stored_as=name)
    return replace(
        main, name=name, stored_as=f"{main.stored_as}_{'heavy' if name == HEAVY else name}"
    )


def check_distinct(queues: Iterable[Queue]) -> None:
    taken: dict[object, Queue] = {}
    for queue in queues:
        addresses: list[object] = [queue.row_name]
        if server := queue.server:
            host = "localhost" if server.host in ("127.0.0.1", "::1") else server.host
            addresses.append((host, server.port, server.space, queue.stored_as))
        for address in addresses:
            other = taken.setdefault(address, queue)
            if other.name != queue.name:
                raise ConfigurationError(
                    f'The queues "{other.name}" and "{queue.name}" resolve to the same place, '
                    f"{queue}. Give one of them another name in its MESSENGER_*_TRANSPORT_DSN."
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
