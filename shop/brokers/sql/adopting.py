"""A broker's job becomes a row here, so that leases, retries and crashes have one mechanism."""

from typing import Any

import sqlalchemy as sa

from shop.brokers.claims import Claim
from shop.brokers.sql.inserting import insert_once
from shop.brokers.sql.table import FORWARDED, HELD, LAPSED
from shop.db.dialects import now, update_by_id
from shop.db.leases import LeaseTerms
from shop.db.tables import jobs

_c = jobs.c


def adopt(connection: sa.Connection, row_name: str, claim: Claim, terms: LeaseTerms) -> int:
    """Go on holding a broker's job, as a row. Gives its id, or 0 if the table has it already."""
    lease = {"state": HELD, "token": claim.token, "lease_until": now() + terms.length}
    return _take_in(connection, row_name, claim, lease)


def receive_orphan(
    connection: sa.Connection, row_name: str, orphan: Claim, terms: LeaseTerms
) -> None:
    """Take in a job that a broker delivers again, as a lapsed lease: its holder may yet live."""
    lapsed = {"state": LAPSED, "token": None, "lease_until": now() + terms.grace}
    _take_in(connection, row_name, orphan, lapsed)


def _take_in(connection: sa.Connection, row_name: str, claim: Claim, lease: dict[str, Any]) -> int:
    """On return the table has the job, so the broker's copy may go."""
    assert claim.origin
    twin = sa.select(_c.id, _c.state, _c.token).where(_c.origin == claim.origin).with_for_update()
    while True:
        if row_id := insert_once(connection, row_name, claim.origin, body=claim.body, **lease):
            return row_id
        if row := connection.execute(twin).first():
            break
    # A forwarded row is about to be deleted by its sender, unless its token changes.
    if (
        row.state == FORWARDED
        or row.token == claim.token
        or (row.state, row.token) == (LAPSED, None)
    ):
        connection.execute(update_by_id(jobs).where(_c.id == row.id).values(lease))
        return int(row.id)
    return 0
