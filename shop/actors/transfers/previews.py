"""What an import would change, and holding its confirmation to what was shown."""

import base64
import zlib
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from marshmallow import missing

from shop.actors.transfers.kinds import ImportKind, Row
from shop.actors.transfers.staging import Staging, shown

_SHOWN_BYTES = 60_000
# The marks after these each stand for one set of changed columns.
_UNKNOWN, _REFUSED, _UNCHANGED, _CHANGED = range(4)


class Shown:
    """What a preview showed of each row: a mark for each row's number."""

    def __init__(self, packed: dict[str, Any] | None = None) -> None:
        self._marks = array(
            "I", zlib.decompress(base64.b64decode(packed["rows"])) if packed else b""
        )
        self._changes: list[list[str]] = packed["changes"] if packed else []
        # The rows of which a cell was left out, as it had changed in the shop since.
        self.partly_applied: list[int] = []

    def __bool__(self) -> bool:
        return bool(self._marks)

    def packed(self) -> dict[str, Any]:
        rows = base64.b64encode(zlib.compress(self._marks)).decode()
        return {"rows": rows, "changes": self._changes}

    def mark(self, number: int, mark: int) -> None:
        self._marks.extend([_UNKNOWN] * (number + 1 - len(self._marks)))
        self._marks[number] = mark

    def mark_changed(self, number: int, columns: list[str]) -> None:
        if columns not in self._changes:
            self._changes.append(columns)
        self.mark(number, _CHANGED + self._changes.index(columns))

    def _mark_of(self, row: Row) -> int:
        return self._marks[row.number] if row.number < len(self._marks) else _UNKNOWN

    def refuse_as_before(self, rows: list[Row]) -> None:
        for row in rows if self else ():
            if self._mark_of(row) == _REFUSED:
                row.refuse("The preview refused this row. It would pass now, but was left out.")

    def changing(self, kind: ImportKind, rows: list[Row]) -> list[Row]:
        """The rows to apply, each with only the changes that were shown."""
        for row in rows if self else ():
            if row.old is None:
                continue
            if (mark := self._mark_of(row)) == _UNCHANGED and _differing(kind, row):
                row.refuse(
                    "The preview left this row unchanged. A change that was made since stays."
                )
            elif mark >= _CHANGED:
                self._keep_to(self._changes[mark - _CHANGED], kind, row, row.old)
        return [row for row in rows if self._mark_of(row) not in (_REFUSED, _UNCHANGED)]

    def _keep_to(
        self, columns: list[str], kind: ImportKind, row: Row, old: Mapping[str, Any]
    ) -> None:
        if unshown := _differing(kind, row).keys() - columns:
            self.partly_applied.append(row.number)
        for name in unshown:
            field = kind.schema.load_fields[name]
            if field.required or field.load_default is not missing:
                row.values[name] = old.get(name)
            else:
                del row.values[name]


def _differing(kind: ImportKind, row: Row) -> dict[str, Any]:
    old, columns = row.old or {}, kind.columns.spellings
    return {
        name: new for name, new in row.values.items() if name in columns and old.get(name) != new
    }


def preview_of(kind: ImportKind, staging: Staging, marks: Shown, imported: int) -> dict[str, Any]:
    counts = Counter(created=0, changed=0)

    def changes() -> Iterator[dict[str, Any]]:
        for row in (row for rows in staging.batches() for row in rows):
            if not (differing := _differing(kind, row)) and row.old is not None:
                marks.mark(row.number, _UNCHANGED)
                continue
            old, new = row.old or {}, row.values
            if row.old is not None:
                marks.mark_changed(row.number, sorted(differing))
            counts["created" if row.old is None else "changed"] += 1
            label = shown(next((new[name] for name in kind.columns.spellings if name in new), ""))
            title = shown(new.get("title", old.get("title")))
            for name, value in differing.items():
                texts = (label, title, name, shown(old.get(name)), shown(value))
                names = ("item", "title", "column", "old", "new")
                yield {"row": row.number} | {
                    key: each[:200] for key, each in zip(names, texts, strict=True)
                }

    for number, _ in staging.refusals():
        marks.mark(number, _REFUSED)
    every_change = changes()
    first = first_of(every_change)
    rest = sum(1 for _ in every_change)
    unchanged = imported - counts.total()
    return {
        "dry_run": True,
        **counts,
        "unchanged": unchanged,
        "changes": first,
        "more_changes": rest,
    }


def first_of(entries: Iterator[dict[str, Any]]) -> list[dict[str, Any]]:
    kept, room = [], _SHOWN_BYTES
    for entry in entries:
        kept.append(entry)
        # Stops while the longest possible entry still fits, so that none is taken and dropped.
        if (room := room - len(str(entry).encode())) < 3400:
            break
    return kept
