"""An import: check every row with no lock held, then apply the good ones in one transaction."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.orm import Session

from shop.actors.transfers import storage
from shop.actors.transfers.files.questions import Answers
from shop.actors.transfers.files.reading import open_table
from shop.actors.transfers.files.table import Table
from shop.actors.transfers.kinds import ImportKind, imports, kind_named
from shop.actors.transfers.layouts import remember
from shop.actors.transfers.loading import RowLoader
from shop.actors.transfers.previews import Shown, first_of, preview_of
from shop.actors.transfers.progress import Progress
from shop.actors.transfers.records import MOSTLY_REFUSED, Transfer
from shop.actors.transfers.refused_rows import write_refused_rows
from shop.actors.transfers.staging import Staging
from shop.db.bulk import prefer_indexes
from shop.db.dialects import storable, upsert
from shop.db.tables import import_sources
from shop.errors import Refused
from shop.host.events import dispatch
from shop.host.runtime import Runtime
from shop.host.transactions import transaction
from shop.texts import Text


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
    with ExitStack() as opened:
        try:
            file = opened.enter_context(storage.fetched(runtime, transfer.file or Path()))
        except FileNotFoundError:
            file = Path()
        if not file.is_file():
            raise Refused(
                "The uploaded file is not there. Upload it again, and check that the workers "
                "share the web server's data folder."
            )
        answers = Answers(**transfer.options["read"])
        table = opened.enter_context(
            open_table(file, kind.columns_in(runtime), answers, file.parent)
        )
        _Import(runtime, kind, transfer, table, progress).run()


class _Import:
    def __init__(
        self,
        runtime: Runtime,
        kind: ImportKind,
        transfer: Transfer,
        table: Table,
        progress: Progress,
    ) -> None:
        self._runtime, self._kind, self._table = runtime, kind, table
        self._transfer, self._options, self._progress = transfer, transfer.options, progress
        self._loader = RowLoader(kind, table, table.answers.decimal)
        # What its preview showed, if this is the confirmation of one.
        self._shown = Shown(self._options.get("shown"))
        self._count = 0
        self._alarm: str | None = None
        progress.total = table.expected_rows

    def run(self) -> None:
        if not self._options["dry_run"]:
            with self._checked(dry_run=False) as staging:
                if not self._alarm or self._options.get("force"):
                    return self._apply(staging)
        with self._checked(dry_run=True) as staging:
            self._finish_as_a_preview(staging)

    @contextmanager
    def _checked(self, dry_run: bool) -> Iterator[Staging]:
        kind, self._count = self._kind, 0
        session = Session(self._runtime.database.engine, info={"dry_run": dry_run})
        with closing(Staging(kind.key, keep_old=dry_run or bool(self._shown))) as staging:
            for rows in self._loader.batches():
                if kind.look_up and (good := [row for row in rows if not row.refusal]):
                    # Closed after each batch, so that no snapshot stays open for the whole file.
                    with session:
                        prefer_indexes(session)
                        kind.look_up(session, good)
                self._shown.refuse_as_before(rows)
                staging.add(rows)
                self._count += len(rows)
                self._progress.advance(self._count)
            staging.merge_repeats()
            with session:
                self._alarm = kind.brake(session) if kind.brake else None
            yield staging

    def _finish_as_a_preview(self, staging: Staging) -> None:
        outcome, shown = self._outcome(staging), Shown()
        outcome |= preview_of(self._kind, staging, shown, outcome["imported"])
        is_stopped = not self._options["dry_run"]
        options = self._options | {
            "dry_run": True,
            "force": bool(self._alarm),
            "shown": shown.packed(),
        }
        changes: dict[str, Any] = {}
        if self._alarm:
            changes["reason"] = Text(
                "This looks like an accident, so nothing was changed. {}"
                if is_stopped
                else "This looks like an accident. {}",
                Text(self._alarm),
            )
        if is_stopped:
            outcome["stopped"] = options["to_confirm"] = options["stopped"] = True
        with transaction() as session:
            self._progress.finish(session, outcome, options=json.dumps(options), **changes)

    def _apply(self, staging: Staging) -> None:
        kind, transfer_id = self._kind, self._transfer.id
        # Before any lock is taken, and again only if applying refuses more.
        outcome = self._outcome(staging)
        with transaction() as session:
            prefer_indexes(session)
            dispatch(ImportBegan(kind.name, transfer_id, session))
            for rows in staging.batches():
                if changing := self._shown.changing(kind, rows):
                    kind.apply(session, changing)
                session.flush()
                staging.note_refusals(rows)
                self._progress.advance(self._count)
            if staging.refused != outcome["refused"]:
                outcome = self._outcome(staging)
            if numbers := self._shown.partly_applied:
                outcome["notices"].append(
                    Text(
                        "Rows in which a value had changed since the preview, and was left as "
                        "it is now: {} ({}).",
                        len(numbers),
                        ", ".join(map(str, numbers[:50])) + ", …" * (len(numbers) > 50),
                    )
                )
            ending = (kind.name, transfer_id, session, outcome["imported"], outcome["refused"])
            dispatch(ImportFinished(*ending))
            if outcome["imported"]:
                dispatch(ImportSucceeded(*ending))
                self._remember(session.connection(), outcome)
            options = self._options | {MOSTLY_REFUSED: outcome["refused"] > outcome["imported"]}
            self._progress.finish(session, outcome, options=json.dumps(options))

    def _remember(self, connection: Connection, outcome: dict[str, Any]) -> None:
        for source in self._options.get("sources", ()):
            upsert(connection, import_sources, source)
        if layout := self._options.get("remember"):
            outcome["layout"] = remember(connection, self._kind.name, layout)
            outcome["notices"].append(
                Text(
                    "The answers are saved as layout {}, for the next file with these headers.",
                    outcome["layout"],
                )
            )

    def _outcome(self, staging: Staging) -> dict[str, Any]:
        table, layout = self._table, self._options.get("layout")
        notices = [storable(text, 5000) for text in table.notices()]
        outcome = {
            "imported": self._count - staging.refused,
            "refused": staging.refused,
            "errors": first_of(
                {"row": number, "reason": reason} for number, reason in staging.refusals()
            ),
            "notices": [Text("The file was read with the answers of layout {}.", layout)]
            * bool(layout)
            + notices,
            "rows_above": len(table.header.titles),
            "layout": layout,
        }
        if staging.refused:
            file = write_refused_rows(self._runtime, table, self._loader, staging)
            outcome["refusals_path"] = storage.keep(self._runtime, file)
        return outcome
