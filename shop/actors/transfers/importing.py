"""An import: check every row with no lock held, then apply the good ones in one transaction."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy.orm import Session

from shop.actors.transfers import records
from shop.actors.transfers.files.reading import ReadOptions, open_table
from shop.actors.transfers.files.writing import write_table
from shop.actors.transfers.holding import Hold
from shop.actors.transfers.kinds import ImportKind, imports, kind_named
from shop.actors.transfers.loading import RowLoader
from shop.actors.transfers.records import IMPORT, Transfer
from shop.actors.transfers.staging import Staging, shown
from shop.db.bulk import prefer_indexes
from shop.errors import Refused
from shop.jobs.events import dispatch
from shop.jobs.runtime import Runtime
from shop.jobs.transactions import transaction

_SHOWN_BYTES = 60_000


@dataclass(frozen=True)
class ImportBegan:
    """The rows are checked, and are about to be applied in this Session."""

    kind: str
    transfer_id: int
    session: Session


@dataclass(frozen=True)
class _ImportEnded:
    kind: str
    transfer_id: int
    session: Session
    imported: int
    refused: int


class ImportFinished(_ImportEnded):
    """Every good row is applied, and nothing is committed yet."""


class ImportSucceeded(_ImportEnded):
    """Comes last, if at least one row was imported."""


def run_import(runtime: Runtime, transfer: Transfer, hold: Hold) -> None:
    kind = kind_named(runtime, imports, transfer.kind)
    if transfer.file is None:
        raise Refused(
            "The uploaded file is not there. Upload it again, and check that the workers "
            "share the web server's data folder."
        )
    dry_run = transfer.options["dry_run"]
    with closing(Staging(kind.key, keep_old=dry_run)) as staging:
        count = _check(
            runtime, kind, transfer.file, ReadOptions(**transfer.options["read"]), staging, hold
        )
        staging.merge_repeats()
        if dry_run:
            outcome = _outcome(runtime, staging, count) | _preview(kind, staging)
            runtime.database.atomically(lambda connection: hold.finish(connection, outcome))
        else:
            _apply(runtime, kind, transfer, staging, count, hold)


def _check(
    runtime: Runtime,
    kind: ImportKind,
    file: Path,
    options: ReadOptions,
    staging: Staging,
    hold: Hold,
) -> int:
    count = 0
    with open_table(file, kind.columns, options, file.parent) as table:
        hold.total = table.expected_rows
        for rows in RowLoader(kind, table, options.decimal).batches():
            if kind.look_up and (good := [row for row in rows if not row.refusal]):
                # A Session for each batch, so that no snapshot stays open for the whole file.
                with Session(runtime.database.engine) as session:
                    prefer_indexes(session)
                    kind.look_up(session, good)
            staging.add(rows)
            hold.advance(count := count + len(rows))
    return count


def _apply(
    runtime: Runtime, kind: ImportKind, transfer: Transfer, staging: Staging, count: int, hold: Hold
) -> None:
    # Before any lock is taken, and again only if applying refuses more.
    outcome = _outcome(runtime, staging, count)
    hold.has_the_only_lock = runtime.database.is_sqlite
    with transaction() as session:
        prefer_indexes(session)
        dispatch(ImportBegan(kind.name, transfer.id, session))
        for rows in staging.batches():
            kind.apply(session, rows)
            session.flush()
            staging.note_refusals(rows)
            hold.advance(count)
        if staging.refused != outcome["refused"]:
            outcome = _outcome(runtime, staging, count)
        ending = (kind.name, transfer.id, session, outcome["imported"], outcome["refused"])
        dispatch(ImportFinished(*ending))
        if outcome["imported"]:
            dispatch(ImportSucceeded(*ending))
        hold.finish(session.connection(), outcome)


def _outcome(runtime: Runtime, staging: Staging, count: int) -> dict[str, Any]:
    errors = ({"row": number, "reason": reason} for number, reason in staging.refusals())
    outcome = {"imported": count - staging.refused, "refused": staging.refused}
    if not staging.refused:
        return outcome | {"errors": []}
    table = records.new_file(runtime, IMPORT, "refused.csv")
    write_table(table, ["row", "reason"], staging.refusals())
    return outcome | {
        "errors": _first(errors),
        "refusals_path": records.stored_path(runtime, table),
    }


def _preview(kind: ImportKind, staging: Staging) -> dict[str, Any]:
    counts = {"created": 0, "changed": 0, "unchanged": 0}

    def changes() -> Iterator[dict[str, Any]]:
        for rows in staging.batches():
            for row in rows:
                old = row.old or {}
                new = {
                    name: value
                    for name, value in row.values.items()
                    if name in kind.columns.spellings
                }
                differing = {name: value for name, value in new.items() if old.get(name) != value}
                counts[
                    "created" if row.old is None else "changed" if differing else "unchanged"
                ] += 1
                label = shown(
                    next((new[name] for name in kind.columns.spellings if name in new), "")
                )
                for name, value in differing.items():
                    before, after = shown(old.get(name))[:200], shown(value)[:200]
                    yield {
                        "row": row.number,
                        "item": label[:200],
                        "column": name,
                        "old": before,
                        "new": after,
                    }

    every_change = changes()
    first = _first(every_change)
    rest = sum(1 for _ in every_change)
    return {"dry_run": True, **counts, "changes": first, "more_changes": rest}


def _first(entries: Iterator[dict[str, Any]]) -> list[dict[str, Any]]:
    kept, room = [], _SHOWN_BYTES
    for entry in entries:
        kept.append(entry)
        # Stops while the longest possible entry still fits, so that none is taken and dropped.
        if (room := room - len(str(entry).encode())) < 2600:
            break
    return kept
