"""A mailing's list before it is launched: one row for each address, and who is to get no mail.

It is kept in a scratch file, so that memory stays flat and a dry run stores nothing.
"""

import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from shop.actors.mail.addresses import address_key
from shop.actors.mail.suppression import suppressed_among
from shop.actors.mailings import records
from shop.actors.mailings.consent import NO, UNSAID, YES
from shop.actors.mailings.recipients import Recipient
from shop.db.database import Database
from shop.db.dialects import storable
from shop.texts import Text, with_wording, wordings_of

_CHUNK = 1000
_COLUMNS = ("line", "state", "address", "address_key", "variables", "reason", "wordings")
_TABLE = """
CREATE TABLE people (
    line INTEGER PRIMARY KEY, state, address, address_key UNIQUE, variables, reason, wordings,
    consent
);
CREATE TABLE rows (line INTEGER PRIMARY KEY, address, address_key);
"""
_LEFT_OUT = """
SELECT line, address, state, reason, wordings FROM people WHERE state != 'pending'
UNION ALL SELECT rows.line, rows.address, 'duplicate', people.line, NULL
FROM rows JOIN people USING (address_key) WHERE people.line != rows.line
ORDER BY 1
"""
# One no outweighs any yes, and a yes an empty cell.
_ADD = f"""
INSERT INTO people VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (address_key) DO UPDATE
SET consent = excluded.consent WHERE excluded.consent = '{NO}' OR consent = '{UNSAID}'
"""


class RecipientCounts(NamedTuple):
    # Those that would be mailed.
    valid: int
    invalid: int
    duplicates: int
    suppressed: int
    declined: int
    bounced: int


class Roster:
    def __init__(self) -> None:
        self._store = sqlite3.connect("")
        self._store.executescript(_TABLE)
        self._rows_read = 0

    def close(self) -> None:
        self._store.close()

    def add(self, recipients: Iterable[Recipient], used: Collection[str]) -> None:
        for line, address, variables, problem, consent in recipients:
            kept = json.dumps(
                {name: variables[name] for name in used if name in variables}, default=str
            )
            state, key = (
                (records.INVALID, None) if problem else (records.PENDING, address_key(address))
            )
            self._store.execute(
                _ADD,
                (
                    line,
                    state,
                    storable(address, 300),
                    key,
                    kept,
                    problem,
                    wordings_of(problem),
                    consent,
                ),
            )
            self._store.execute(
                "INSERT INTO rows VALUES (?, ?, ?)", (line, storable(address, 300), key)
            )
            self._rows_read += 1

    def leave_out(self, database: Database, is_for_everyone: bool) -> None:
        """Those who have not agreed, and those who are suppressed."""
        change = "UPDATE people SET state = ?, reason = ?, variables = '{}' WHERE state = ? AND "
        declined = (records.DECLINED, records.DECLINED_REASON, records.PENDING)
        self._store.execute(change + "consent != ?", (*declined, YES))
        keys = self._store.execute("SELECT address_key FROM people WHERE address_key NOT NULL")
        while chunk := [key for (key,) in islice(keys, _CHUNK)]:
            with database.read() as connection:
                found = suppressed_among(connection, chunk)
            self._store.executemany(
                change + "address_key = ?",
                [
                    (*state, records.PENDING, key)
                    for key, why in found.items()
                    if (state := records.left_out_as(why, is_for_everyone))
                ],
            )

    def counts(self) -> RecipientCounts:
        by_state = dict(self._store.execute("SELECT state, count(*) FROM people GROUP BY state"))
        return RecipientCounts(
            by_state.get(records.PENDING, 0),
            by_state.get(records.INVALID, 0),
            self._rows_read - sum(by_state.values()),
            by_state.get(records.SUPPRESSED, 0),
            by_state.get(records.DECLINED, 0),
            by_state.get(records.BOUNCED, 0),
        )

    def left_out(self) -> Iterator[dict[str, Any]]:
        for line, address, state, reason, wordings in self._store.execute(_LEFT_OUT):
            why = (
                Text("Row {} has this address too.", reason)
                if state == "duplicate"
                else with_wording(reason, wordings)
            )
            yield {"row": line, "address": address, "state": state, "reason": why}

    def chunks(self, state: str | None = None) -> Iterator[list[dict[str, Any]]]:
        """As rows of the table of recipients."""
        query = f"SELECT {', '.join(_COLUMNS)} FROM people WHERE state = coalesce(?, state)"
        rows = self._store.execute(f"{query} ORDER BY line", [state])
        while chunk := [dict(zip(_COLUMNS, row, strict=True)) for row in islice(rows, _CHUNK)]:
            yield chunk
