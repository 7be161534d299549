"""A broker's job becomes a row here, so that leases, retries and crashes have one mechanism.

A job is taken in once. The broker may deliver it again after its row has gone, if the
acknowledgement was lost, so a note of each adoption outlasts the row.
"""

import hashlib
from typing import Any

import sqlalchemy as sa

from shop.brokers.claims import Claim
from shop.brokers.sql.inserting import insert_once
from shop.brokers.sql.table import HELD, LAPSED
from shop.db.dialects import insert_missing, now, update_by_id
from shop.db.leases import LeaseTerms
from shop.db.tables import adoptions, jobs

_REMEMBERED_FOR = 86400
_c = jobs.c


def adopt(connection: sa.Connection, row_name: str, claim: Claim, terms: LeaseTerms) -> int:
    """Go on holding a broker's job, as a row. Gives its id, or 0 if another has taken it in."""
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
    # A sender of 0.2.0 would move the row back to the broker, unless it is due later than queued.
    staying = {"queued_at": now() - 1, **lease}
    row = connection.execute(twin).first()
    if row is None and _note_adoption(connection, claim):
        return insert_once(connection, row_name, claim.origin, body=claim.body, **staying) or 0
    if (row := row or connection.execute(twin).first()) is None:
        return 0
    # A row in a higher state is about to be deleted by such a sender, unless its token changes.
    if row.state > LAPSED or row.token == claim.token or (row.state, row.token) == (LAPSED, None):
        _note_adoption(connection, claim)
        change = update_by_id(jobs).where(_c.id == row.id)
        connection.execute(change.values(available_at=now(), **staying))
        return int(row.id)
    return 0


def _note_adoption(connection: sa.Connection, claim: Claim) -> bool:
    """False if it was noted before."""
    # With the job's own id, since a publisher may give many jobs one id for the broker.
    digest = hashlib.sha256(f"{claim.origin} {claim.job_id}".encode()).hexdigest()
    note = {"delivery": digest[:40], "expires_at": now() + _REMEMBERED_FOR}
    return connection.execute(insert_missing(connection, adoptions).values(note)).rowcount == 1
