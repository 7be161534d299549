"""Scratch databases and queues on the real servers, under names of their own."""

import os
import secrets
import shutil
import socket
from contextlib import contextmanager
from urllib.parse import urlsplit

import sqlalchemy as sa

from shop.db.urls import parse_url

URLS = {
    "postgresql": os.getenv(
        "SHOP_TEST_POSTGRESQL", "postgresql://postgres@127.0.0.1:5432/postgres"
    ),
    "mysql": os.getenv("SHOP_TEST_MYSQL", "mysql://root@127.0.0.1:3306/mysql"),
    "redis": os.getenv("SHOP_TEST_REDIS", "redis://127.0.0.1:6379"),
    "rabbitmq": os.getenv("SHOP_TEST_RABBITMQ", "amqp://guest:guest@127.0.0.1:5672/%2f"),
}
DATABASES = ("sqlite", "postgresql", "mysql")
BROKERS = ("redis", "rabbitmq")
BACKENDS = DATABASES + BROKERS
_QUEUE_ENDINGS = ("", "_heavy", "_mailing", "_other", "_stock_sync")


def address_of(url):
    parts = urlsplit(url)
    return parts.hostname, parts.port


def is_running(name):
    try:
        if name != "sqlite":
            socket.create_connection(address_of(URLS[name]), timeout=2).close()
    except OSError:
        return False
    return True


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def scratch_database(kind, folder, copy_of=None):
    name = f"shop_test_{secrets.token_hex(6)}"
    if kind == "sqlite":
        if copy_of:
            shutil.copy(copy_of, f"{folder}/{name}.db")
        yield f"sqlite:///{folder}/{name}.db"
        return
    server = sa.create_engine(
        parse_url(URLS[kind]), isolation_level="AUTOCOMMIT", poolclass=sa.NullPool
    )
    with server.connect() as connection:
        run = connection.exec_driver_sql
        if copy_of and kind == "postgresql":
            run(f"CREATE DATABASE {name} TEMPLATE {copy_of}")
        else:
            run(f"CREATE DATABASE {name}")
        if copy_of and kind == "mysql":
            run(f"USE {name}")
            run("SET foreign_key_checks = 0")
            for table in run(f"SHOW TABLES FROM {copy_of}").scalars().all():
                # LIKE would leave the foreign keys out.
                run(run(f"SHOW CREATE TABLE {copy_of}.{table}").one()[1])
                run(f"INSERT INTO {table} SELECT * FROM {copy_of}.{table}")
    try:
        yield sa.make_url(URLS[kind]).set(database=name).render_as_string(hide_password=False)
    finally:
        with server.connect() as connection:
            force = " WITH (FORCE)" if kind == "postgresql" else ""
            connection.exec_driver_sql(f"DROP DATABASE {name}{force}")


@contextmanager
def scratch_transport(kind):
    if kind not in BROKERS:
        yield "sql://default"
        return
    name = f"shop_test_{secrets.token_hex(6)}"
    try:
        yield f"{URLS[kind]}/{name}"
    finally:
        if kind == "redis":
            import redis

            with redis.Redis.from_url(URLS[kind]) as client:
                for key in client.scan_iter(f"dramatiq:*{name}*", count=1000):
                    client.delete(key)
        else:
            import pika

            with pika.BlockingConnection(pika.URLParameters(URLS[kind])) as connection:
                channel = connection.channel()
                for ending in _QUEUE_ENDINGS:
                    channel.queue_delete(name + ending)


@contextmanager
def read_only(url):
    """Every connection to that scratch database that is made in the block refuses to write."""
    url = parse_url(url)
    engine = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with engine.connect() as admin:
        run = admin.exec_driver_sql
        if engine.name == "postgresql":
            run(f"ALTER DATABASE {url.database} SET default_transaction_read_only = on")
            others = "datname = current_database() AND pid <> pg_backend_pid()"
            run(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")
            # Outside a transaction, a pooler would lend this connection, which can still write.
            run("BEGIN")
            undo = ["COMMIT", f"ALTER DATABASE {url.database} RESET default_transaction_read_only"]
        else:
            # MySQL's own switch is for the whole server. These give the same error.
            undo = []
            refuse = "SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1290, MESSAGE_TEXT = 'read-only'"
            for table in ("shop_jobs", "shop_failed_jobs", "shop_alerts", "shop_workers"):
                for verb in ("INSERT", "UPDATE", "DELETE"):
                    name = f"{table}_{verb}"
                    run(f"CREATE TRIGGER {name} BEFORE {verb} ON {table} FOR EACH ROW {refuse}")
                    undo.append(f"DROP TRIGGER {name}")
        try:
            yield
        finally:
            for statement in undo:
                run(statement)
