"""What an import would change, and holding its confirmation to what was shown."""

import base64
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from shop.actors.transfers.kinds import ImportKind, Row
from shop.actors.transfers.staging import Staging, shown

_SHOWN_BYTES = 60_000
_REFUSED, _UNCHANGED = 1, 2


class Shown:
    """The rows that a preview refused or left unchanged: a byte for each row's number."""

    def __init__(self, packed: str | None = None) -> None:
        self._marks = bytearray(zlib.decompress(base64.b64decode(packed)) if packed else b"")

    def __bool__(self) -> bool:
        return bool(self._marks)

    def packed(self) -> str:
        return base64.b64encode(zlib.compress(self._marks)).decode()

    def mark(self, number: int, mark: int) -> None:
        self._marks.extend(bytes(max(0, number + 1 - len(self._marks))))
        self._marks[number] = mark

    def _mark_of(self, row: Row) -> int:
        return self._marks[row.number] if row.number < len(self._marks) else 0

    def refuse_as_before(self, rows: list[Row]) -> None:
        for row in rows if self else ():
            if self._mark_of(row) == _REFUSED:
                row.refuse("The preview refused this row. It would pass now, but was left out.")

    def changing(self, kind: ImportKind, rows: list[Row]) -> list[Row]:
        for row in rows if self else ():
            if self._mark_of(row) == _UNCHANGED and row.old is not None and _differing(kind, row):
                row.refuse(
                    "The preview left this row unchanged. A change that was made since stays."
                )
        return [row for row in rows if not self._mark_of(row)] if self else rows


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
