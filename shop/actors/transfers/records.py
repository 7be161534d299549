"""A transfer's row."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from shop.actors.transfers.storage import EXPORT, IMPORT, Stored, file_at, folder_of, remove
from shop.brokers.dsn import HEAVY
from shop.db.dialects import now
from shop.db.tables import transfers
from shop.errors import Locked, Refused
from shop.host.runtime import Runtime, current_runtime
from shop.host.transactions import reading
from shop.records.finding import find_job
from shop.texts import Text, texts_in, with_wording

QUEUED, RUNNING, DONE, FAILED = "queued", "running", "done", "failed"
_INTERRUPTED = "The command that ran it was interrupted. Nothing was changed."
_STARTS_AGAIN = "Its worker died or was stopped. It starts again once another worker takes it over."
_SILENT_FOR = 30

# An import's mishaps, as its options note them.
STOPPED, MOSTLY_REFUSED = "stopped", "mostly_refused"
# Longer than a weekend. Nothing else would end the finding, if the next file has another name.
_REFUSALS_ARE_NEWS_FOR = 3 * 86400
_c = transfers.c


@dataclass(frozen=True)
class Transfer:
    id: int
    # "import" or "export".
    direction: str
    kind: str
    # "queued", "running", "done" or "failed".
    state: str
    owner: str | None
    file_name: str
    # Rows so far, and in all if that is known.
    progress: int
    total: int | None
    outcome: dict[str, Any]
    reason: str | None
    created_at: datetime
    # The uploaded or exported file, and the table of refused rows, for as long as each is kept.
    # With SHOP_FILES_URL they are URLs.
    file: Stored | None
    refusals: Stored | None
    options: dict[str, Any] = field(repr=False)


def find_transfer(transfer_id: int) -> Transfer | None:
    found = _select(_c.id == transfer_id, 1) if 0 < transfer_id < 2**63 else []
    return found[0] if found else None


def required_transfer(transfer_id: int) -> Transfer:
    if (transfer := find_transfer(transfer_id)) is None:
        raise Refused(Text("The transfer {} does not exist, or no longer.", transfer_id))
    return transfer


def recent_transfers(
    direction: str | None, owner: str | None, most: int = 20, skip: int = 0
) -> list[Transfer]:
    """With no owner, everyone's."""
    wanted = {_c.direction: direction, _c.owner: owner}
    return _select(
        sa.and_(True, *(c == value for c, value in wanted.items() if value is not None)), most, skip
    )


def _select(condition: Any, most: int, skip: int = 0) -> list[Transfer]:
    runtime = current_runtime()
    query = sa.select(transfers).where(condition)
    with reading(runtime) as connection:
        rows = connection.execute(query.order_by(_c.id.desc()).limit(most).offset(skip)).all()
    return [transfer_of(runtime, row) for row in rows]


def transfer_of(runtime: Runtime, row: sa.Row[Any]) -> Transfer:
    options, outcome = json.loads(row.options), _outcome_of(row)
    direction = IMPORT if row.direction == IMPORT else EXPORT
    live = _as_it_runs(runtime, row, options) if row.state == RUNNING else {}
    stored = Transfer(
        row.id,
        direction,
        row.kind,
        row.state,
        row.owner,
        row.file_name,
        row.progress,
        row.total,
        {name: value for name, value in outcome.items() if name != "refusals_path"},
        with_wording(row.reason, row.wordings),
        datetime.fromtimestamp(row.created_at, UTC),
        file_at(runtime, direction, row.path),
        file_at(runtime, direction, outcome.get("refusals_path")),
        options,
    )
    return replace(stored, **live)


def _outcome_of(row: sa.Row[Any]) -> dict[str, Any]:
    outcome: dict[str, Any] = json.loads(row.outcome or "{}")
    texts = texts_in(row.wordings)
    for error in outcome.get("errors", ()):
        error["reason"] = texts.get(error["reason"], error["reason"])
    if "notices" in outcome:
        outcome["notices"] = [texts.get(each, each) for each in outcome["notices"]]
    return outcome


def sign_of_life(runtime: Runtime, transfer_id: int) -> Path:
    """The file in which a transfer that has no worker shows its progress."""
    return folder_of(runtime, RUNNING) / str(transfer_id)


def _as_it_runs(runtime: Runtime, row: sa.Row[Any], options: dict[str, Any]) -> dict[str, Any]:
    if row.job_id:
        job = find_job(row.job_id)
        if job and job.due_at and not _may_be_applying(runtime):
            return {"state": QUEUED, "reason": _STARTS_AGAIN}
        done, total = (job and job.progress) or (0, None)
        return {"progress": done, "total": total}
    file = sign_of_life(runtime, row.id)
    with suppress(FileNotFoundError):
        if time.time() - file.stat().st_mtime < _SILENT_FOR:
            done, total = json.loads(file.read_text())
            return {"progress": done, "total": total}
    has_no_job = options.get("here") or not runtime.is_queued(HEAVY)
    return {"state": FAILED, "reason": _INTERRUPTED} if has_no_job else {}


def _may_be_applying(runtime: Runtime) -> bool:
    """On SQLite an import has the one write lock, so its own worker cannot renew its lease."""
    try:
        with runtime.database.write(lock_wait=0):
            return False
    except Locked:
        return True


def remove_file(runtime: Runtime, transfer_id: int, file: Stored) -> None:
    remove(file)
    # A URL is taken to exist for as long as its row names it.
    if isinstance(file, str):
        with runtime.database.write() as connection:
            connection.execute(sa.update(transfers).filter_by(id=transfer_id).values(path=None))


def unheeded_imports(runtime: Runtime, mishap: str) -> list[int]:
    """Those that had that mishap with nobody watching, and that no later one makes up for."""
    query = sa.select(_c.id, _c.kind, _c.file_name, _c.options, _c.owner, _c.path)
    query = query.filter_by(direction=IMPORT, state=DONE)
    if mishap != STOPPED:
        query = query.where(_c.finished_at > now() - _REFUSALS_ARE_NEWS_FOR)
    unheeded = []
    with runtime.database.read() as connection:
        for row in connection.execute(query.where(_c.options.contains(f'"{mishap}": true'))).all():
            options = json.loads(row.options)
            # A stopped one has a path until it is confirmed. An owner is shown the outcome.
            if options.get("here") or (row.path is None if mishap == STOPPED else row.owner):
                continue
            later = query.filter_by(kind=row.kind, file_name=row.file_name).where(
                _c.id > row.id, _c.options.contains('"dry_run": false')
            )
            for source in options.get("sources", ())[:1]:
                later = later.where(_c.options.contains(source["source"]))
            if not connection.execute(later.limit(1)).first():
                unheeded.append(row.id)
    return sorted(unheeded)
