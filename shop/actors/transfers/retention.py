"""Deleting old transfers and their files, and nothing outside their own folders."""

import json
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from shop.actors.transfers.records import DONE, FAILED, RUNNING, remove_file
from shop.actors.transfers.storage import (
    EXPORT,
    FETCHED,
    IMPORT,
    file_at,
    folder_of,
    name_of,
    remove,
    stored_files,
)
from shop.db.dialects import now
from shop.db.tables import transfers
from shop.failed.subjects import subjects_kept, subjects_waiting
from shop.host.runtime import Runtime
from shop.records.store import DAY

_c = transfers.c


def purge_transfers(runtime: Runtime) -> None:
    age = now() - sa.func.coalesce(_c.finished_at, _c.created_at)
    with runtime.database.write() as connection:
        too_old = age > sa.case((_c.state == DONE, 7 * DAY), else_=30 * DAY)
        connection.execute(sa.delete(transfers).where(too_old))
    in_use = set()
    with runtime.database.read() as connection:
        rows = connection.execute(sa.select(transfers, age.label("age"))).all()
    for row in rows:
        in_use.add(Path(json.loads(row.outcome or "{}").get("refusals_path", "")).name)
        if _needs_its_file(runtime, row):
            in_use.add(Path(row.path or "").name)
        elif file := file_at(runtime, IMPORT if row.direction == IMPORT else EXPORT, row.path):
            remove_file(runtime, row.id, file)
    for name in (IMPORT, EXPORT, RUNNING, FETCHED):
        _sweep(folder_of(runtime, name), in_use)
    for direction in (IMPORT, EXPORT):
        for file, written in stored_files(runtime, direction).items():
            if name_of(file) not in in_use and time.time() - written > DAY:
                remove(file)


def _needs_its_file(runtime: Runtime, row: sa.Row[Any]) -> bool:
    options = json.loads(row.options)
    if options.get("stopped") or (options.get("to_confirm") and row.age < DAY):
        return True
    if row.state == DONE:
        return bool(row.direction == EXPORT and row.age < DAY)
    if row.state != FAILED:
        return True
    # In this order, since a replay goes from the failed table to the queue.
    subject = f"transfer:{row.id}"
    return subject in (subjects_kept(runtime, [subject]) or subjects_waiting(runtime))


def _sweep(folder: Path, in_use: set[str]) -> None:
    """What no row knows: an upload that was never launched, or what a killed worker extracted."""
    for entry in folder.iterdir() if folder.is_dir() else ():
        with suppress(FileNotFoundError):
            if entry.name in in_use or time.time() - entry.lstat().st_mtime < DAY:
                continue
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            else:
                entry.unlink()
