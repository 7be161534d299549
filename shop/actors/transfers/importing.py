"""An import: check every row with no lock held, then apply the good ones in one transaction."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy.orm import Session

from shop.actors.transfers import records
from shop.actors.transfers.files.reading import REFUSAL_HEADERS, ReadOptions, open_table
from shop.actors.transfers.files.table import Table
from shop.actors.transfers.files.writing import write_table
from shop.actors.transfers.kinds import ImportKind, Row, imports, kind_named
from shop.actors.transfers.loading import RowLoader
from shop.actors.transfers.progress import Progress
from shop.actors.transfers.records import IMPORT, Transfer
from shop.actors.transfers.staging import Staging, shown
from shop.db.bulk import prefer_indexes
from shop.db.dialects import storable
from shop.errors import Refused
from shop.host.events import dispatch
from shop.host.runtime import Runtime
from shop.host.transactions import transaction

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


def run_import(runtime: Runtime, transfer: Transfer, progress: Progress) -> None:
    kind = kind_named(runtime, imports, transfer.kind)
    if transfer.file is None:
        raise Refused(
            "The uploaded file is not there. Upload it again, and check that the workers "
            "share the web server's data folder."
        )
    dry_run = transfer.options["dry_run"]
    options = ReadOptions(**transfer.options["read"])
    with (
        open_table(transfer.file, kind.columns, options, transfer.file.parent) as table,
        closing(Staging(kind.key, keep_old=dry_run)) as staging,
    ):
        progress.total = table.expected_rows
        count = 0
        for rows in RowLoader(kind, table, options.decimal).batches():
            _look_up(runtime, kind, rows, dry_run)
            staging.add(rows)
            progress.advance(count := count + len(rows))
        staging.merge_repeats()
        if dry_run:
            outcome = _outcome(runtime, table, staging, count) | _preview(kind, staging)
            with transaction() as session:
                progress.finish(session, outcome)
        else:
            tell = partial(_outcome, runtime, table, staging, count)
            _apply(runtime, kind, transfer, staging, progress, tell)


def _look_up(runtime: Runtime, kind: ImportKind, rows: list[Row], dry_run: bool) -> None:
    if kind.look_up and (good := [row for row in rows if not row.refusal]):
        # A Session for each batch, so that no snapshot stays open for the whole file.
        with Session(runtime.database.engine, info={"dry_run": dry_run}) as session:
            prefer_indexes(session)
            kind.look_up(session, good)


def _apply(
    runtime: Runtime,
    kind: ImportKind,
    transfer: Transfer,
    staging: Staging,
    progress: Progress,
    find_outcome: Callable[[], dict[str, Any]],
) -> None:
    # Before any lock is taken, and again only if applying refuses more.
    outcome = find_outcome()
    with transaction() as session:
        prefer_indexes(session)
        dispatch(ImportBegan(kind.name, transfer.id, session))
        for rows in staging.batches():
            kind.apply(session, rows)
            session.flush()
            staging.note_refusals(rows)
            progress.advance(outcome["imported"] + outcome["refused"])
        if staging.refused != outcome["refused"]:
            outcome = find_outcome()
        ending = (kind.name, transfer.id, session, outcome["imported"], outcome["refused"])
        dispatch(ImportFinished(*ending))
        if outcome["imported"]:
            dispatch(ImportSucceeded(*ending))
        progress.finish(session, outcome)


def _outcome(runtime: Runtime, table: Table, staging: Staging, count: int) -> dict[str, Any]:
    outcome = {
        "imported": count - staging.refused,
        "refused": staging.refused,
        "errors": _first(
            {"row": number, "reason": reason} for number, reason in staging.refusals()
        ),
        "notices": [storable(text, 5000) for text in table.notices()],
    }
    if staging.refused:
        file = records.new_file(runtime, IMPORT, "refused.csv")
        headers, cells_of = table.as_flat_file()
        write_table(file, [*REFUSAL_HEADERS, *headers], _refused_rows(table, staging, cells_of))
        outcome["refusals_path"] = records.stored_path(runtime, file)
    return outcome


def _refused_rows(
    table: Table, staging: Staging, cells_of: Callable[[Sequence[Any]], Sequence[Any]]
) -> Iterator[list[Any]]:
    """The file is read once more, so that no good row pays for keeping its cells."""
    rows = table.rows()
    for number, reason in staging.refusals():
        cells = next(cells for each, cells in rows if each == number)
        yield [number, reason, *cells_of(cells)]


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
                title = shown(row.values.get("title", old.get("title")))
                for name, value in differing.items():
                    before, after = shown(old.get(name))[:200], shown(value)[:200]
                    yield {
                        "row": row.number,
                        "item": label[:200],
                        "title": title[:200],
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
        if (room := room - len(str(entry).encode())) < 3400:
            break
    return kept
