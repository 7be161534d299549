"""What it takes to hold something for as long as this process lives."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from shop.db.database import Database
from shop.db.deadlines import BACKGROUND_TIMEOUT, server_timeout
from shop.db.dialects import now
from shop.errors import outage_text, summary_of

log = logging.getLogger("shop.leases")


def new_token() -> int:
    return secrets.randbits(63)


@dataclass(frozen=True)
class LeaseTerms:
    """How a `redeliver_timeout` is spent.

    A lease that has run out is first marked as lapsed, and taken over only after
    a grace. A holder that was merely locked out of the database, or cut off with
    everyone else, renews within the grace and loses nothing.
    """

    timeout: float

    @property
    def grace(self) -> float:
        return min(2.0, self.timeout * 0.3)

    @property
    def length(self) -> float:
        # The remainder is for the two polls that notice the lapse and the end of the grace.
        return self.timeout - self.grace - min(1.0, self.timeout * 0.1)

    @property
    def renew_every(self) -> float:
        # Within the grace, since a clock that steps forward ends every lease at once.
        return self.grace / 3


@contextmanager
def heartbeat(
    beat: Callable[[], object], every: float, what: str = "Renewing a lease", at_once: bool = False
) -> Iterator[None]:
    """Call `beat` from another thread for the length of the block, whatever it raises."""
    ended = threading.Event()

    def keep_beating() -> None:
        server_timeout.set(BACKGROUND_TIMEOUT)
        failing = False
        wait = 0 if at_once else every
        while not ended.wait(wait):
            try:
                beat()
                failing, wait = False, every
            except Exception as error:
                if not failing:
                    log.warning(
                        "%s failed, and will be tried again: %s",
                        what,
                        outage_text(error) or summary_of(error),
                    )
                failing, wait = True, min(every, 0.25)

    thread = threading.Thread(target=keep_beating, name="shop-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(5)


class RowLease:
    """The sole right to one row of a table that has a `token`, and a column for its expiry."""

    def __init__(
        self,
        database: Database,
        table: sa.Table,
        row: Any,
        terms: LeaseTerms,
        expiry: str = "lease_until",
    ) -> None:
        self._database = database
        self._table = table
        self._row = row
        self._expiry = table.c[expiry]
        self.terms = terms
        self._token = new_token()

    def acquire(
        self, plan: Callable[[sa.Row[Any]], Mapping[str, Any] | None] = lambda _: {}
    ) -> bool:
        """Take the row unless its holder lives. `plan` gives the changes, or None to leave it.

        The row that `plan` sees has the clock in `moment`, and a token if its holder died.
        """
        query = sa.select(self._table, now().label("moment")).where(self._row).with_for_update()
        lapsed_at = None
        while True:
            with self._database.write() as connection:
                row = connection.execute(query).first()
                if row is None or (until := row._mapping[self._expiry] or 0) > row.moment:
                    return False
                if row.token is None or until == lapsed_at:
                    if (changes := plan(row)) is None:
                        return False
                    lease = {"token": self._token, self._expiry.name: now() + self.terms.length}
                    connection.execute(
                        sa.update(self._table).where(self._row).values({**changes, **lease})
                    )
                    return True
            lapsed_at = until
            time.sleep(self.terms.grace)

    def renew(self, **changes: Any) -> bool:
        changes[self._expiry.name] = now() + self.terms.length
        return self._database.atomically(
            lambda connection: self._change(connection, changes), lock_wait=1
        )

    def release(self, connection: sa.Connection, **changes: Any) -> bool:
        """False if the row was taken over, and then the caller must not commit its work."""
        unheld = {"token": None, self._expiry.name: None if self._expiry.nullable else 0}
        return self._change(connection, {**changes, **unheld})

    def _change(self, connection: sa.Connection, changes: Mapping[str, Any]) -> bool:
        ours = self._row & (self._table.c.token == self._token)
        return connection.execute(sa.update(self._table).where(ours).values(changes)).rowcount == 1
