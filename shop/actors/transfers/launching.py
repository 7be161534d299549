"""Checking a transfer's request, then recording its row and its job in one transaction."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from shop.actors.transfers import records, storage
from shop.actors.transfers.files import archives
from shop.actors.transfers.files.cells import CellError, date_of
from shop.actors.transfers.files.header_rows import REFUSAL_HEADERS
from shop.actors.transfers.files.headers import Columns
from shop.actors.transfers.files.new_doubts import evidence_in
from shop.actors.transfers.files.questions import Answers, Layout
from shop.actors.transfers.files.reading import open_table
from shop.actors.transfers.files.table import Table
from shop.actors.transfers.kinds import exports, imports, kind_named
from shop.actors.transfers.layouts import layouts_of, to_remember
from shop.actors.transfers.records import DONE, QUEUED, Transfer
from shop.actors.transfers.remote import Remote, is_url
from shop.actors.transfers.running import run
from shop.actors.transfers.sources import Source, fetch
from shop.actors.transfers.storage import EXPORT, IMPORT
from shop.db.dialects import insert_row, now, storable
from shop.db.tables import transfers
from shop.errors import Refused
from shop.host.runtime import Runtime, current_runtime
from shop.host.transactions import transaction
from shop.texts import Text

Draft = dict[str, Any]
_OF_A_PREVIEW = ("to_confirm", "stopped")


def start_import(
    kind: str,
    path: Source,
    *,
    file_name: str | None = None,
    owner: str | None = None,
    dry_run: bool = False,
    columns: Mapping[str, str] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    currency: str | None = None,
    separator: str | None = None,
    header_row: int | None = None,
    if_changed: bool = False,
    force: bool = False,
) -> Transfer:
    """Copy and check the file, and queue its import. With no queue it runs at once."""
    answers = Answers(dict(columns or {}), decimal, encoding, currency, separator, header_row)
    flags = {"dry_run": dry_run, "if_changed": if_changed, "force": force}
    return launch(draft_of_copy(current_runtime(), kind, path, answers, file_name, **flags), owner)


def start_export(
    kind: str,
    file_name: str,
    *,
    owner: str | None = None,
    first_day: date | str | None = None,
    last_day: date | str | None = None,
    semicolons: bool = False,
    to: str | None = None,
) -> Transfer:
    """Queue an export in the format and the archive that the name says. `to` is a URL."""
    draft = draft_export(current_runtime(), kind, file_name, first_day, last_day, semicolons)
    return launch(to_a_url(draft, to) if to else draft, owner)


def to_a_url(draft: Draft, url: str) -> Draft:
    if not is_url(url) or Remote(url).has_credentials:
        raise Refused(
            "A queued export goes to a URL with no password or query, as the URL is stored. "
            "Put the credentials in fsspec's configuration."
        )
    draft["options"]["url"] = url + draft["file_name"] * url.endswith("/")
    return draft


def draft_of_copy(
    runtime: Runtime,
    kind: str,
    source: Source,
    answers: Answers,
    file_name: str | None = None,
    *,
    if_changed: bool = False,
    **flags: bool,
) -> Draft:
    kind_named(runtime, imports, kind)
    runtime.database.require_schema()
    copy = fetch(runtime, kind, source, file_name)
    try:
        if if_changed and copy.was_applied_last(runtime):
            copy.file.unlink()
            return _draft_unchanged(kind, copy.name)
        draft = draft_import(
            runtime, kind, copy.file, copy.name, answers, layouts_of(runtime, kind)
        )
        draft["options"] |= flags | {"sources": copy.identities}
        return draft | {"path": storage.keep(runtime, copy.file)}
    except BaseException:
        copy.file.unlink(missing_ok=True)
        raise


def _draft_unchanged(kind: str, name: str) -> Draft:
    notice = "The file equals the last one that was applied from there, so it was skipped."
    outcome = {"skipped": True, "imported": 0, "refused": 0, "errors": [], "notices": [notice]}
    ended = {"state": DONE, "finished_at": now(), "outcome": json.dumps(outcome)}
    return {"direction": IMPORT, "kind": kind, "file_name": name, "options": {}, **ended}


def draft_import(
    runtime: Runtime, kind: str, file: Path, name: str, answers: Answers, layouts: Sequence[Layout]
) -> Draft:
    """It is yet to get its `path`."""
    columns = kind_named(runtime, imports, kind).columns_in(runtime)
    with open_table(file, columns, answers, file.parent, layouts) as table:
        if next(table.rows(), None) is None:
            raise Refused("The file has a header, but no rows below it.")
        options = {
            "read": table.answers.given(),
            "dry_run": False,
            "layout": table.layout and table.layout.id,
        }
        if answers.given() and not _is_like_any_of_ours(file, table, columns):
            options["remember"] = to_remember(table, evidence_in(table, columns))
    return {"direction": IMPORT, "kind": kind, "file_name": name, "options": options}


def _is_like_any_of_ours(file: Path, table: Table, columns: Columns) -> bool:
    """Then its answers are for once, or they would change how our own templates are read."""
    if set(filter(None, table.header.typed)) <= {*columns.spellings, *REFUSAL_HEADERS}:
        with suppress(Refused), open_table(file, columns, Answers(), file.parent):
            return True
    return False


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
    row = (
        {"state": QUEUED}
        | draft
        | {
            "file_name": storable(draft["file_name"], 255),
            "options": json.dumps(draft["options"] | {"here": here}),
            "owner": owner,
            "created_at": now(),
        }
    )
    with transaction() as session:
        transfer_id = insert_row(session.connection(), transfers, row)
        if not here and row["state"] == QUEUED:
            run.send(transfer_id)
    return transfer_id


def launch(draft: Draft, owner: str | None) -> Transfer:
    return records.required_transfer(record(draft, owner))


def confirm_preview(preview: Transfer, by: str) -> int:
    """Import for real the file of a dry run. The file changes hands, so this happens once."""
    with transaction() as session:
        if not (preview.file and preview.options.get("to_confirm") and withdraw(preview)):
            raise Refused("This preview was confirmed already, or its file has expired.")
        options = {
            name: each for name, each in preview.options.items() if name not in _OF_A_PREVIEW
        }
        draft = {
            "direction": IMPORT,
            "kind": preview.kind,
            "file_name": preview.file_name,
            "path": f"data-transfer/{IMPORT}/{storage.name_of(preview.file)}",
            "options": options | {"dry_run": False, "by": by},
        }
        confirmed = record(draft, preview.owner)
        noted = json.dumps(preview.options | {"confirmed_as": confirmed, "shown": None})
        session.execute(sa.update(transfers).filter_by(id=preview.id).values(options=noted))
        return confirmed


def withdraw(preview: Transfer) -> bool:
    """It can no longer be confirmed. False if that was so already."""
    ours = (
        sa.update(transfers)
        .filter_by(id=preview.id, state=DONE)
        .where(transfers.c.path.is_not(None))
    )
    with transaction() as session:
        return bool(session.connection().execute(ours.values(path=None)).rowcount)
