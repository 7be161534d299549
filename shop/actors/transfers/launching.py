"""Checking a transfer's request, then recording its row and its job in one transaction."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from datetime import date
from os import PathLike
from pathlib import Path
from typing import IO, Any

import sqlalchemy as sa

from shop.actors.transfers import records
from shop.actors.transfers.files import archives
from shop.actors.transfers.files.cells import CellError, date_of
from shop.actors.transfers.files.reading import ReadOptions, check_file, open_table
from shop.actors.transfers.kinds import exports, imports, kind_named
from shop.actors.transfers.records import DONE, EXPORT, IMPORT, QUEUED, Transfer
from shop.actors.transfers.running import run
from shop.db.dialects import insert_row, now, storable
from shop.db.tables import transfers
from shop.errors import Refused
from shop.host.runtime import Runtime, current_runtime
from shop.host.transactions import transaction
from shop.texts import Text

Draft = dict[str, Any]


def start_import(
    kind: str,
    file: str | PathLike[str],
    *,
    owner: str | None = None,
    dry_run: bool = False,
    columns: Mapping[str, str] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Transfer:
    """Check the file, and queue the import of a copy of it. Without a queue it runs at once."""
    options = ReadOptions(dict(columns or {}), decimal, encoding)
    return launch(draft_of_copy(current_runtime(), kind, Path(file), options, dry_run), owner)


def start_export(
    kind: str,
    file_name: str,
    *,
    owner: str | None = None,
    first_day: date | str | None = None,
    last_day: date | str | None = None,
    semicolons: bool = False,
) -> Transfer:
    """Queue an export in the format and the archive that the name says."""
    draft = draft_export(current_runtime(), kind, file_name, first_day, last_day, semicolons)
    return launch(draft, owner)


def keep_upload(runtime: Runtime, source: IO[bytes], name: str) -> Path:
    archives.check_name(name)
    file = records.new_file(runtime, IMPORT, name)
    try:
        with file.open("wb") as output:
            while block := source.read(2**20):
                output.write(block)
                if output.tell() > archives.MAX_UPLOAD:
                    raise Refused(archives.TOO_LARGE)
    except BaseException:
        file.unlink(missing_ok=True)
        raise
    return file


def draft_of_copy(
    runtime: Runtime, kind: str, path: Path, options: ReadOptions, dry_run: bool
) -> Draft:
    kind_named(runtime, imports, kind)
    check_file(path)
    runtime.database.require_schema()
    with path.open("rb") as source:
        file = keep_upload(runtime, source, path.name)
    try:
        return draft_import(runtime, kind, file, path.name, options, dry_run=dry_run)
    except BaseException:
        file.unlink()
        raise


def draft_import(
    runtime: Runtime, kind: str, file: Path, name: str, options: ReadOptions, **flags: bool
) -> Draft:
    """For a file that `keep_upload` has stored."""
    if options.decimal not in (None, ".", ","):
        raise Refused('The decimal mark is "." or ",".')
    with open_table(
        file, kind_named(runtime, imports, kind).columns, options, file.parent
    ) as table:
        if next(table.rows(), None) is None:
            raise Refused("The file has a header, but no rows below it.")
    settings = {"read": asdict(options), "dry_run": False, **flags}
    path = records.stored_path(runtime, file)
    return {"direction": IMPORT, "kind": kind, "file_name": name, "path": path, "options": settings}


def draft_export(
    runtime: Runtime,
    kind: str,
    file_name: str,
    first_day: date | str | None,
    last_day: date | str | None,
    semicolons: bool,
) -> Draft:
    is_dated = kind_named(runtime, exports, kind).dated_by is not None
    archives.check_name(file_name)
    first, last = _day(first_day, "first"), _day(last_day, "last")
    if (first or last) and not is_dated:
        raise Refused(
            Text('The export "{}" has no dates to choose by. Leave them out.', kind)
        ).about("from" if first else "to")
    if first and last and first > last:
        raise Refused(
            Text("The first date, {}, comes after the last, {}. Swap them.", first, last)
        ).about("from")
    options = {"from": first, "to": last, "semicolons": semicolons}
    return {
        "direction": EXPORT,
        "kind": kind,
        "file_name": Path(file_name).name,
        "options": options,
    }


def _day(given: date | str | None, which: str) -> str | None:
    try:
        # The calendar's two ends would overflow in a time zone.
        return (
            min(max(date_of(given), date(1000, 1, 2)), date(9998, 1, 1)).isoformat()
            if given
            else None
        )
    except CellError as error:
        raise Refused(Text('The {} date, "{}", {}.', Text(which), given, error)).about(
            "from" if which == "first" else "to"
        ) from None


def record(draft: Draft, owner: str | None = None, *, here: bool = False) -> int:
    """With `here`, the caller performs the transfer itself, and no job is sent."""
    current_runtime().database.require_schema()
    row = draft | {
        "file_name": storable(draft["file_name"], 255),
        "options": json.dumps(draft["options"] | {"here": here}),
        "state": QUEUED,
        "owner": owner,
        "created_at": now(),
    }
    with transaction() as session:
        transfer_id = insert_row(session.connection(), transfers, row)
        if not here:
            run.send(transfer_id)
    return transfer_id


def launch(draft: Draft, owner: str | None) -> Transfer:
    return records.required_transfer(record(draft, owner))


def confirm_preview(preview: Transfer, owner: str | None) -> int:
    """Import for real the file of a dry run. The file changes hands, so this happens once."""
    with transaction() as session:
        ready = (
            sa.update(transfers)
            .filter_by(id=preview.id, state=DONE)
            .where(transfers.c.path.is_not(None))
        )
        can_be = preview.file and preview.options.get("to_confirm")
        if not (
            preview.file
            and can_be
            and session.connection().execute(ready.values(path=None)).rowcount
        ):
            raise Refused("This preview was confirmed already, or its file has expired.")
        draft = {
            "direction": IMPORT,
            "kind": preview.kind,
            "file_name": preview.file_name,
            "path": records.stored_path(current_runtime(), preview.file),
            "options": {"read": preview.options["read"], "dry_run": False},
        }
        return record(draft, owner)
