"""Checked rows and refusals, kept on disk until they are applied, so that memory stays flat."""

import json
import pickle
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

from shop.actors.transfers.files.cells import plain_number, quoted
from shop.actors.transfers.kinds import Row
from shop.actors.transfers.loading import BATCH
from shop.db.dialects import storable
from shop.texts import Text, with_wording, wordings_of

_TABLES = """
PRAGMA journal_mode = OFF;
CREATE TABLE batches (id INTEGER PRIMARY KEY, rows BLOB);
CREATE TABLE keys (key TEXT);
CREATE TABLE repeated (key TEXT PRIMARY KEY, row BLOB);
CREATE TABLE refusals (number INTEGER PRIMARY KEY, reason TEXT, wordings TEXT);
"""


def shown(value: Any) -> str:
    if isinstance(value, Decimal):
        return plain_number(value)
    return "" if value is None else str(int(value) if isinstance(value, bool) else value)


class Staging:
    def __init__(self, key: Sequence[str], keep_old: bool) -> None:
        self.refused = 0
        self._key = key
        self._keep_old = keep_old
        # With no name it is private to this process, and goes with it even after a kill.
        self._store = sqlite3.connect("")
        self._store.executescript(_TABLES)

    def close(self) -> None:
        self._store.close()

    def add(self, rows: Sequence[Row]) -> None:
        self.note_refusals(rows)
        good = [row for row in rows if not row.refusal]
        self._add_batch(
            [(row.number, row.values, (self._keep_old and row.old) or None) for row in good]
        )
        if self._key:
            keys = json.dumps([self._key_of(row.values) for row in good])
            self._store.execute("INSERT INTO keys SELECT value FROM json_each(?)", [keys])

    def note_refusals(self, rows: Iterable[Row]) -> None:
        self._refuse([(row.number, row.refusal) for row in rows if row.refusal])

    def _refuse(self, refusals: list[tuple[int, str]]) -> None:
        safe = [(number, storable(reason, 500), wordings_of(reason)) for number, reason in refusals]
        self._store.executemany("INSERT OR REPLACE INTO refusals VALUES (?, ?, ?)", safe)
        self.refused += len(refusals)

    def _key_of(self, values: dict[str, Any]) -> str:
        return ascii([values.get(name) for name in self._key])

    def _add_batch(self, batch: list[Any]) -> None:
        if batch:
            self._store.execute("INSERT INTO batches (rows) VALUES (?)", [pickle.dumps(batch)])

    def _stored(self) -> Iterator[tuple[int, list[Any]]]:
        for (batch_id,) in self._store.execute("SELECT id FROM batches ORDER BY id").fetchall():
            (data,) = self._store.execute(
                "SELECT rows FROM batches WHERE id = ?", [batch_id]
            ).fetchone()
            yield batch_id, pickle.loads(data)

    def merge_repeats(self) -> None:
        """Leave one row for each key. A later row may add to an earlier one, not contradict it."""
        store = self._store
        repeats = "INSERT INTO repeated (key) SELECT key FROM keys GROUP BY key HAVING count(*) > 1"
        if not store.execute(repeats).rowcount:
            return
        for batch_id, batch in self._stored():
            single = self._without_repeats(batch)
            store.execute(
                "UPDATE batches SET rows = ? WHERE id = ?", [pickle.dumps(single), batch_id]
            )
        merged = store.execute("SELECT row FROM repeated")
        while found := merged.fetchmany(BATCH):
            self._add_batch([pickle.loads(data)[0] for (data,) in found])

    def _without_repeats(self, batch: list[Any]) -> list[Any]:
        keys = [self._key_of(values) for _, values, _ in batch]
        query = "SELECT key, row FROM repeated WHERE key IN (SELECT value FROM json_each(?))"
        # For each key, its merged row and the row that each value came from.
        seen = {
            key: data and pickle.loads(data)
            for key, data in self._store.execute(query, [json.dumps(keys)])
        }
        single = []
        for key, entry in zip(keys, batch, strict=True):
            if key not in seen:
                single.append(entry)
                continue
            number, values, _ = entry
            (_, merged, _), sources = seen[key] = seen[key] or (entry, {})
            if clash := next(
                (name for name in values if merged.get(name, values[name]) != values[name]), None
            ):
                reason = Text(
                    "The {} {} disagrees with row {}, which has {}.",
                    clash,
                    quoted(shown(values[clash])),
                    sources[clash],
                    quoted(shown(merged[clash])),
                )
                self._refuse([(number, reason)])
            else:
                merged.update(values)
                sources.update(dict.fromkeys(values.keys() - sources.keys(), number))
        changes = [(pickle.dumps(state), key) for key, state in seen.items()]
        self._store.executemany("UPDATE repeated SET row = ? WHERE key = ?", changes)
        return single

    def batches(self) -> Iterator[list[Row]]:
        for _, batch in self._stored():
            rows = [Row(number, values) for number, values, _ in batch]
            if self._keep_old:
                for row, (_, _, old) in zip(rows, batch, strict=True):
                    row.old = old
            if rows:
                yield rows

    def refusals(self) -> Iterator[tuple[int, str]]:
        rows = self._store.execute("SELECT number, reason, wordings FROM refusals ORDER BY number")
        return ((number, with_wording(*reason)) for number, *reason in rows)
