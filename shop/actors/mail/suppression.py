"""The addresses that get no mailing. Order mail never looks here, and the list holds digests."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from typing import NamedTuple

import sqlalchemy as sa

from shop.actors.mail.addresses import address_in, address_key, required_address
from shop.db.dialects import insert_missing, now, storable
from shop.db.tables import suppressions
from shop.host.runtime import current_runtime
from shop.host.transactions import reading, transaction

BOUNCED, UNSUBSCRIBED = "bounced", "unsubscribed"
_c = suppressions.c


class Suppression(NamedTuple):
    why: str
    since: datetime


def suppress(address: str, why: str = "manual") -> None:
    """Send it no more mailings. It joins the enclosing `shop.transaction()`."""
    suppress_keys([address_key(required_address(address))], why)


def unsuppress(address: str) -> bool:
    """Whether it was on the list."""
    return unsuppress_keys([address_key(required_address(address))]) > 0


def is_suppressed(address: str) -> bool:
    return find_suppression(address) is not None


def find_suppression(address: str) -> Suppression | None:
    if (valid := address_in(address)) is None:
        return None
    with reading(current_runtime()) as connection:
        query = sa.select(_c.why, _c.created_at).filter_by(address_key=address_key(valid))
        row = connection.execute(query).first()
    return row and Suppression(row.why, datetime.fromtimestamp(row.created_at, UTC))


def suppress_keys(keys: Iterable[str], why: str) -> None:
    current_runtime().database.require_schema()
    with transaction() as session:
        add_keys(session.connection(), keys, why)


def add_keys(connection: sa.Connection, keys: Iterable[str], why: str) -> None:
    statement = insert_missing(connection, suppressions)
    if rows := [{"address_key": key} for key in sorted(keys)]:
        connection.execute(statement.values(why=storable(why, 60), created_at=now()), rows)


def unsuppress_keys(keys: Collection[str]) -> int:
    current_runtime().database.require_schema()
    with transaction() as session:
        statement = sa.delete(suppressions).where(_c.address_key.in_(keys))
        return session.connection().execute(statement).rowcount


def suppressed_among(connection: sa.Connection, keys: Collection[str]) -> dict[str, str]:
    """Why each is."""
    query = sa.select(_c.address_key, _c.why).where(_c.address_key.in_(keys))
    return {key: why for key, why in connection.execute(query)}


def count_suppressed(connection: sa.Connection) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(suppressions)).scalar_one()
