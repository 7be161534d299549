"""The accounts of `shop serve`."""

import secrets
from collections.abc import Sequence
from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import IntegrityError
from werkzeug.security import check_password_hash, generate_password_hash

from shop.admin.rights import Admin
from shop.db.dialects import now, storable
from shop.db.tables import admins, sessions
from shop.errors import Refused
from shop.host.runtime import Runtime

_SHORTEST_PASSWORD = 8


def _admin(row: sa.Row[Any]) -> Admin:
    return Admin(row.id, row.name, row.rights.split(), bool(row.is_super))


def create_account(
    runtime: Runtime, name: str, password: str, grants: Sequence[str], is_super: bool
) -> None:
    name = name.strip()
    if not (0 < len(name) <= 100 and name.isprintable()):
        raise Refused("An account's name has 1 to 100 printable characters.")
    if len(password) < _SHORTEST_PASSWORD:
        raise Refused(f"The password is too short. Use {_SHORTEST_PASSWORD} characters or more.")
    row = {"name": name, "rights": " ".join(grants), "is_super": int(is_super)}
    hashed = generate_password_hash(password)
    try:
        with runtime.database.write() as connection:
            connection.execute(sa.insert(admins).values(**row, password_hash=hashed))
    except IntegrityError:
        raise Refused(
            f'The account "{name}" exists already. To replace it, run `shop admin delete` first.'
        ) from None


def delete_account(runtime: Runtime, name: str) -> None:
    with runtime.database.write() as connection:
        if not connection.execute(sa.delete(admins).filter_by(name=storable(name, 200))).rowcount:
            raise Refused(f'There is no account "{name}". `shop admin list` shows them.')


def all_accounts(runtime: Runtime) -> list[Admin]:
    with runtime.database.read() as connection:
        return [_admin(row) for row in connection.execute(sa.select(admins).order_by(admins.c.id))]


def account_by_id(runtime: Runtime, account_id: int) -> Admin | None:
    with runtime.database.read() as connection:
        row = connection.execute(sa.select(admins).filter_by(id=account_id)).first()
    return _admin(row) if row else None


def authenticate(runtime: Runtime, name: str, password: str) -> Admin | None:
    with runtime.database.read() as connection:
        row = connection.execute(sa.select(admins).filter_by(name=storable(name, 200))).first()
    # An unknown name takes as long as a wrong password.
    is_right = check_password_hash(row.password_hash if row else _decoy(), password)
    return _admin(row) if row and is_right else None


def open_session(runtime: Runtime, seconds: float) -> str:
    """A signed cookie stays valid after a logout, so each names a row that the logout deletes."""
    session_id = secrets.token_hex(16)
    with runtime.database.write() as connection:
        connection.execute(sa.insert(sessions).values(id=session_id, expires_at=now() + seconds))
    return session_id


def is_open(runtime: Runtime, session_id: str) -> bool:
    query = sa.select(sessions.c.id).filter_by(id=session_id).where(sessions.c.expires_at > now())
    with runtime.database.read() as connection:
        return connection.scalar(query) is not None


def close_session(runtime: Runtime, session_id: str) -> None:
    with runtime.database.write() as connection:
        connection.execute(sa.delete(sessions).filter_by(id=session_id))


@cache
def _decoy() -> str:
    return generate_password_hash("")
