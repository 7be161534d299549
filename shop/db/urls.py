"""From a database URL as people write it to an engine. Nothing here connects."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, make_url
from sqlalchemy.exc import ArgumentError

from shop.db.connections import replace_closed_connections
from shop.errors import ConfigurationError, missing_extra

_BACKENDS = {
    "sqlite": "sqlite",
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "pgsql": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
}
# Driver name to its module. The first is the one that the extra installs.
_DRIVERS = {
    "postgresql": {"psycopg": "psycopg", "psycopg2": "psycopg2"},
    "mysql": {"pymysql": "pymysql", "mysqldb": "MySQLdb"},
}
_EXTRAS = {"postgresql": "postgres", "mysql": "mysql"}
_PORTS = {"postgresql": 5432, "mysql": 3306}
# As hosting providers write them. Python's drivers have other names.
_FOREIGN_TLS_OPTIONS = {"ssl", "ssl-mode", "ssl_mode", "sslmode", "sslaccept", "usessl"}


def parse_url(text: str, variable: str = "DATABASE_URL") -> URL:
    try:
        url = make_url(text.strip())
        scheme, _, driver = url.drivername.lower().partition("+")
        backend = _BACKENDS[scheme]
    except (ArgumentError, ValueError, KeyError):
        raise ConfigurationError(
            f"{variable} is not the URL of a supported database. Write sqlite:///var/shop.db, "
            "postgresql://user:password@host/name or mysql://user:password@host/name."
        ) from None
    if "@" in (url.host or ""):
        raise ConfigurationError(f"The password in {variable} holds an @. Write it as %40.")
    if backend == "sqlite":
        path = sqlite_file(url)
        return url.set(drivername="sqlite", database=str(path) if path else url.database)
    drivers = _DRIVERS[backend]
    installed = [
        name for name in (driver, *drivers) if name in drivers and find_spec(drivers[name])
    ]
    if not installed:
        raise missing_extra(f"A {scheme}:// {variable}", _EXTRAS[backend])
    # Doctrine's URLs carry these two, and Python's drivers reject or misread them.
    url = url.difference_update_query(["serverVersion", "charset"])
    if backend == "mysql":
        url = url.update_query_dict({"charset": "utf8mb4"})
        for option in url.query:
            is_known = option == "ssl_mode" and installed[0] == "mysqldb"
            if option.lower() in _FOREIGN_TLS_OPTIONS and not is_known:
                raise ConfigurationError(
                    f"{variable} has the option {option}, which Python's driver does not know. "
                    "For TLS write ?ssl_ca=/path/to/ca.pem, with your provider's certificate."
                )
    return url.set(drivername=f"{backend}+{installed[0]}")


def sqlite_file(url: URL) -> Path | None:
    name = url.database or ":memory:"
    return None if name == ":memory:" or name.startswith("file:") else Path(name).absolute()


def is_supported(url: URL) -> bool:
    return url.get_backend_name() in _BACKENDS


def identity_of(url: URL) -> tuple[object, ...]:
    """Equal for two URLs of one database, whatever their user, driver or options."""
    backend = _BACKENDS.get(url.get_backend_name(), "")
    if backend == "sqlite":
        path = sqlite_file(url)
        return (backend, os.path.realpath(path) if path else url.database)
    host = (url.host or "localhost").lower()
    if host in ("127.0.0.1", "::1"):
        host = "localhost"
    return (backend, host, url.port or _PORTS.get(backend), url.database)


def open_engine(url: URL) -> Engine:
    # Parameters are customers' data, and would otherwise be quoted in every SQL error.
    options: dict[str, Any] = {"hide_parameters": True}
    if url.get_backend_name() == "sqlite":
        return create_engine(url, **options, **({"max_overflow": -1} if sqlite_file(url) else {}))
    arguments: dict[str, Any] = {"connect_timeout": 5}
    if url.get_backend_name() == "postgresql":
        # A SQL_ASCII database would otherwise answer in bytes.
        arguments["client_encoding"] = "utf8"
    if url.get_driver_name() == "psycopg":
        # Prepared statements fail behind an older PgBouncer.
        arguments["prepare_threshold"] = None
    engine = create_engine(
        url,
        connect_args={name: value for name, value in arguments.items() if name not in url.query},
        isolation_level="READ COMMITTED",
        # Threads bound the connections.
        max_overflow=-1,
        pool_use_lifo=True,
        **options,
    )
    replace_closed_connections(engine)
    return engine
