"""A transfer's row, and where its files are."""

import json
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from werkzeug.utils import secure_filename

from shop.actors.transfers.files.archives import split_name
from shop.brokers.dsn import HEAVY
from shop.db.tables import transfers
from shop.errors import Locked, Refused
from shop.host.runtime import Runtime, current_runtime
from shop.host.transactions import reading
from shop.records.finding import find_job
from shop.texts import Text, texts_in, with_wording

IMPORT, EXPORT = "import", "export"
QUEUED, RUNNING, DONE, FAILED = "queued", "running", "done", "failed"
_INTERRUPTED = "The command that ran it was interrupted. Nothing was changed."
_STARTS_AGAIN = "Its worker died or was stopped. It starts again once another worker takes it over."
_SILENT_FOR = 30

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
    file: Path | None
    refusals: Path | None
    options: dict[str, Any] = field(repr=False)


def folder_of(runtime: Runtime, direction: str) -> Path:
    return runtime.config.data_folder / "data-transfer" / direction


def new_file(runtime: Runtime, direction: str, name: str) -> Path:
    """A safe name that nobody can guess, with the endings of the given one."""
    inner, file_format, _ = split_name(name)
    ending = (Path(inner).suffix if file_format else "") + name[len(inner) :]
    stem = secure_filename(name[: len(name) - len(ending)])[:60].replace(".", "_")
    folder = folder_of(runtime, direction)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refused(
            Text("The data folder cannot be written ({}). Check SHOP_DATA_DIR.", error)
        ) from None
    return folder / f"{secrets.token_hex(8)}-{stem}{ending.lower()}"


def stored_path(runtime: Runtime, file: Path) -> str:
    """Relative, so that it holds in the next release's folder and on another server."""
    return file.relative_to(runtime.config.data_folder).as_posix()


def file_at(runtime: Runtime, direction: str, path: str | None) -> Path | None:
    """Only the last part is used, so that no row can point outside the transfers' own folders."""
    file = folder_of(runtime, direction) / Path(path or "").name
    return file if file.is_file() and not file.is_symlink() else None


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
