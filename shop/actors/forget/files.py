"""Taking a person out of uploads, exports and refused rows."""

from collections import Counter
from collections.abc import Sequence
from itertools import filterfalse
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from shop.actors.forget.matching import Person
from shop.actors.transfers import storage
from shop.actors.transfers.files.archives import Budget
from shop.actors.transfers.files.delimited import csv_sheets
from shop.actors.transfers.files.reading import texts_in_file
from shop.actors.transfers.files.workbooks import xlsx_sheets
from shop.actors.transfers.files.writing import write_table
from shop.actors.transfers.records import DONE, remove_file
from shop.actors.transfers.storage import EXPORT, IMPORT, Stored
from shop.db.tables import transfers
from shop.errors import Refused
from shop.host.runtime import Runtime

_c = transfers.c


def erase_from_files(
    runtime: Runtime, person: Person, dry_run: bool
) -> tuple[Counter[str], list[str]]:
    """Gives the counts, and the files that stay, as an import needs them or they are damaged."""
    with runtime.database.read() as connection:
        rows = connection.execute(sa.select(_c.id, _c.state, _c.path).where(_c.path.is_not(None)))
        owners = {Path(row.path).name: row for row in rows}
    erased, left = Counter[str](), []
    for file in [*storage.stored_files(runtime, IMPORT), *storage.stored_files(runtime, EXPORT)]:
        owner = owners.get(name := storage.name_of(file))
        try:
            with storage.fetched(runtime, file) as copy:
                if not any(map(person.is_in, texts_in_file(copy))):
                    continue
                if name.endswith(("-refused.csv", "-refused.xlsx")) and not owner:
                    erased["refused_rows"] += _erase_rows(
                        runtime, person, copy, None if dry_run else file
                    )
                    continue
        except FileNotFoundError:
            continue
        except Refused:
            left.append(str(file))
            continue
        if owner and owner.state != DONE:
            left.append(str(file))
            continue
        erased["files"] += 1
        if not dry_run:
            remove_file(runtime, owner.id if owner else 0, file)
    return erased, left


def _erase_rows(runtime: Runtime, person: Person, copy: Path, target: Stored | None) -> int:
    """Whole rows go, as their other cells are about that person too."""
    (sheet,) = (
        xlsx_sheets(copy, Budget())
        if copy.suffix == ".xlsx"
        else csv_sheets(copy, "utf-8-sig", ",")
    )

    def is_theirs(cells: Sequence[Any]) -> bool:
        return any(person.is_in(str(each)) for each in cells)

    count = sum(is_theirs(cells) for _, cells in sheet.rows())
    if target:
        rows = (cells for _, cells in sheet.rows())
        headers = [person.erased_from(str(each)) for each in next(rows)]
        draft = storage.new_file(runtime, storage.FETCHED, copy.name)
        write_table(draft, headers, filterfalse(is_theirs, rows), texts=headers)
        storage.replace(target, draft)
        draft.unlink(missing_ok=True)
    return count
