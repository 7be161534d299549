"""Launching imports and exports, and following them."""

from datetime import datetime
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from flask import abort, request, send_file
from marshmallow.fields import String

from shop.actors.transfers import kinds, launching
from shop.actors.transfers.files.headers import UnmatchedColumns
from shop.actors.transfers.files.reading import ReadOptions
from shop.actors.transfers.files.writing import write_table
from shop.actors.transfers.records import (
    EXPORT,
    IMPORT,
    Transfer,
    find_transfer,
    recent_transfers,
)
from shop.admin.guard import audit, back_to, route, the_admin
from shop.admin.language import _
from shop.admin.pages import render, tell
from shop.admin.uploads import the_upload
from shop.db.throttle import admit
from shop.errors import Refused
from shop.jobs.runtime import current_runtime

_FORMATS = ("csv", "xlsx", "json", "xml")
_ARCHIVES = {"": "", "zip": ".zip", "tar": ".tar", "gzip": ".gz", "bzip2": ".bz2"}
_LAUNCHES, _LAUNCH_SECONDS = 10, 600


class _TooMany(Refused):
    pass


def _count_launch() -> None:
    if not admit(
        current_runtime().database, f"transfers {the_admin().id}", _LAUNCHES, _LAUNCH_SECONDS
    ):
        raise _TooMany(_("You have launched 10 imports and exports in 10 minutes. Wait a little."))


def _form(direction: str, problem: Refused | None = None) -> tuple[str, int]:
    admin, modules = the_admin(), current_runtime().modules
    page = render(
        f"{direction}.html",
        kinds=modules.active(kinds.imports)
        if direction == IMPORT
        else modules.active(kinds.exports),
        formats=_FORMATS,
        archives=_ARCHIVES,
        recent=recent_transfers(direction, None if admin.is_super else str(admin.id)),
        problem=problem and str(problem),
    )
    return page, 429 if isinstance(problem, _TooMany) else 422 if problem else 200


def _own(direction: str, transfer_id: int) -> Transfer:
    transfer, admin = find_transfer(transfer_id), the_admin()
    if transfer is None or transfer.direction != direction:
        abort(404)
    return transfer if admin.is_super or transfer.owner == str(admin.id) else abort(403)


@route("GET", "/export", EXPORT, "view")
def export_form() -> Any:
    return _form(EXPORT)


@route("POST", "/export", EXPORT, "view")
def launch_export() -> Any:
    runtime, form = current_runtime(), request.form
    kind, file_format, archive = (
        form.get("kind", ""),
        form.get("format", "csv"),
        form.get("archive", ""),
    )
    try:
        if file_format not in _FORMATS or archive not in _ARCHIVES:
            raise Refused(_("Choose a format and an archive from the lists."))
        today = datetime.now(runtime.config.timezone).date()
        name = f"{kind}-{today}.{file_format}{_ARCHIVES[archive]}"
        draft = launching.draft_export(
            runtime, kind, name, form.get("from"), form.get("to"), "semicolons" in form
        )
        _count_launch()
    except Refused as problem:
        return _form(EXPORT, problem)
    transfer_id = launching.record(draft, str(the_admin().id))
    audit("launched export %d, of %s", transfer_id, kind)
    return back_to("export_job", transfer_id=transfer_id)


@route("GET", "/export/job/<int:transfer_id>", EXPORT, "view")
def export_job(transfer_id: int) -> str:
    return render("transfer.html", transfer=_own(EXPORT, transfer_id))


@route("GET", "/export/job/<int:transfer_id>/download", EXPORT, "view")
def download_export(transfer_id: int) -> Any:
    transfer = _own(EXPORT, transfer_id)
    file = transfer.file or abort(404)
    audit("downloaded export %d", transfer_id)
    # Named outright: guessed from ".gz", it would be unpacked by the browser under the same name.
    return send_file(file, "application/octet-stream", True, transfer.file_name)


@route("GET", "/import", IMPORT, "view", "update")
def import_form() -> Any:
    return _form(IMPORT)


@route("GET", "/import/template/<kind>.<any(csv,xlsx):file_format>", IMPORT, "view", "update")
def import_template(kind: str, file_format: str) -> Any:
    declared = current_runtime().modules.active(kinds.imports).get(kind) or abort(404)
    others = {name for group in declared.columns.required for name in group[1:]}
    with TemporaryDirectory() as folder:
        file = Path(folder, f"template.{file_format}")
        fields = declared.schema.load_fields
        names = [
            name for name in fields if name not in others and not fields[name].metadata.get("rare")
        ]
        write_table(
            file, names, [], texts=[name for name in names if isinstance(fields[name], String)]
        )
        return send_file(BytesIO(file.read_bytes()), None, True, f"{kind}.{file_format}")


@route("POST", "/import", IMPORT, "update")
def launch_import() -> Any:
    runtime, form = current_runtime(), request.form
    kind, preview = form.get("kind", ""), "preview" in form
    columns = {
        name[7:]: header for name, header in form.items() if name.startswith("column-") and header
    }
    options = ReadOptions(columns, form.get("decimal") or None, form.get("encoding") or None)
    upload = None
    try:
        declared = kinds.kind_named(runtime, kinds.imports, kind)
        upload = the_upload().take()
        draft = launching.draft_import(
            runtime, kind, upload.file, upload.name, options, dry_run=preview, to_confirm=preview
        )
        _count_launch()
    except UnmatchedColumns as problem:
        return render(
            "columns.html",
            kind=declared,
            upload=upload,
            headers=problem.headers,
            guesses=problem.guesses,
        )
    except Refused as problem:
        if upload:
            upload.file.unlink(missing_ok=True)
        return _form(IMPORT, problem)
    transfer_id = launching.record(draft, str(the_admin().id))
    audit("launched import %d, of %s%s", transfer_id, kind, ", as a preview" if preview else "")
    return back_to("import_job", transfer_id=transfer_id)


@route("GET", "/import/job/<int:transfer_id>", IMPORT, "view", "update")
def import_job(transfer_id: int) -> str:
    return render("transfer.html", transfer=_own(IMPORT, transfer_id))


@route("GET", "/import/job/<int:transfer_id>/refused", IMPORT, "view", "update")
def download_refusals(transfer_id: int) -> Any:
    file = _own(IMPORT, transfer_id).refusals or abort(404)
    return send_file(file, "text/csv", True, f"refused-rows-{transfer_id}.csv")


@route("POST", "/import/job/<int:transfer_id>/confirm", IMPORT, "update")
def confirm_import(transfer_id: int) -> Any:
    try:
        confirmed = launching.confirm_preview(_own(IMPORT, transfer_id), str(the_admin().id))
    except Refused:
        tell(_("This file was used already, or has expired. Upload it again."), "warning")
        return back_to("import_job", transfer_id=transfer_id)
    audit("confirmed preview %d as import %d", transfer_id, confirmed)
    return back_to("import_job", transfer_id=confirmed)
