"""Launching imports and exports, and following them."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from flask import abort, request, send_file
from marshmallow.fields import String

from shop.actors.transfers import kinds, launching
from shop.actors.transfers.exporting import refuse_if_empty
from shop.actors.transfers.files.headers import LEFT_OUT, UnmatchedColumns
from shop.actors.transfers.files.reading import ReadOptions, open_table
from shop.actors.transfers.files.writing import write_table
from shop.actors.transfers.records import (
    EXPORT,
    IMPORT,
    Transfer,
    find_transfer,
    recent_transfers,
    stored_path,
)
from shop.admin.guard import audit, back_to, route, the_admin
from shop.admin.language import _
from shop.admin.once import act_once
from shop.admin.pages import Page, render, tell
from shop.admin.throttle import admit
from shop.admin.uploads import Upload, the_upload
from shop.errors import Refused
from shop.host.runtime import current_runtime

_FORMATS = ("csv", "xlsx", "json", "xml")
_ARCHIVES = {"": "", "zip": ".zip", "tar": ".tar", "gzip": ".gz", "bzip2": ".bz2"}
_AS_FOUND = "(as found)"
_LAUNCHES, _LAUNCH_SECONDS = 10, 600


class _TooMany(Refused):
    pass


def _count_launch() -> None:
    if not admit(
        current_runtime().database, f"transfers {the_admin().id}", _LAUNCHES, _LAUNCH_SECONDS
    ):
        raise _TooMany(_("You have launched 10 imports and exports in 10 minutes. Wait a little."))


def recent(direction: str, most: int, skip: int = 0) -> list[Transfer]:
    admin = the_admin()
    return recent_transfers(direction, None if admin.is_super else str(admin.id), most, skip)


def _form(
    direction: str, problem: Refused | None = None, upload: Upload | None = None
) -> tuple[str, int]:
    register: Any = kinds.imports if direction == IMPORT else kinds.exports
    page = Page.asked_for(10)
    html = render(
        f"{direction}.html",
        problem,
        kinds=current_runtime().modules.active(register),
        formats=_FORMATS,
        archives=_ARCHIVES,
        page=page,
        recent=recent(direction, page.most, page.skip),
        upload=upload,
    )
    return html, 429 if isinstance(problem, _TooMany) else 422 if problem else 200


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
        refuse_if_empty(runtime, kind, draft["options"])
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
        name.removeprefix("column-"): header or LEFT_OUT
        for name, header in form.items()
        if name.startswith("column-") and header != _AS_FOUND
    }
    options = ReadOptions(columns, form.get("decimal") or None, form.get("encoding") or None)
    upload = None
    try:
        declared = kinds.kind_named(runtime, kinds.imports, kind)
        upload = the_upload()
        draft = launching.draft_import(
            runtime, kind, upload.file, upload.name, options, dry_run=preview, to_confirm=preview
        )
        _count_launch()
    except UnmatchedColumns as problem:
        assert upload
        return _matching(
            declared, upload, options, problem.headers, problem.guesses, preview, problem
        )
    except Refused as problem:
        if upload and problem.field is None and not isinstance(problem, _TooMany):
            upload.file.unlink(missing_ok=True)
            upload = None
        return _form(
            IMPORT, problem if isinstance(problem, _TooMany) else problem.about("file"), upload
        )
    if form.get("ticket"):
        draft["path"] = stored_path(runtime, upload.copy().file)
    transfer_id = launching.record(draft, str(the_admin().id))
    audit("launched import %d, of %s%s", transfer_id, kind, ", as a preview" if preview else "")
    return back_to("import_job", transfer_id=transfer_id)


def _matching(
    kind: kinds.ImportKind,
    upload: Upload,
    options: ReadOptions,
    headers: Sequence[str],
    guesses: Mapping[str, str],
    preview: bool,
    problem: Refused | None = None,
) -> str:
    # A currency may come from several places, which one header would not cover.
    found = {**guesses, **dict.fromkeys(kind.columns.qualifiers, _AS_FOUND)}
    return render(
        "columns.html",
        problem,
        kind=kind,
        upload=upload,
        options=options,
        headers=headers,
        chosen=found | {**options.columns},
        as_found=_AS_FOUND,
        preview=preview,
    )


@route("GET", "/import/job/<int:transfer_id>/matching", IMPORT, "update")
def match_again(transfer_id: int) -> str:
    transfer = _own(IMPORT, transfer_id)
    kind = kinds.kind_named(current_runtime(), kinds.imports, transfer.kind)
    upload = Upload(transfer.file or abort(404), transfer.file_name)
    options = ReadOptions(**transfer.options["read"])
    with open_table(upload.file, kind.columns, options, upload.file.parent) as table:
        return _matching(
            kind, upload, options, list(filter(None, table.headers)), table.guesses(), True
        )


@route("GET", "/import/job/<int:transfer_id>", IMPORT, "view", "update")
def import_job(transfer_id: int) -> str:
    return render("transfer.html", transfer=_own(IMPORT, transfer_id))


@route("GET", "/import/job/<int:transfer_id>/refused", IMPORT, "view", "update")
def download_refusals(transfer_id: int) -> Any:
    file = _own(IMPORT, transfer_id).refusals or abort(404)
    return send_file(file, "text/csv", True, f"refused-rows-{transfer_id}.csv")


@route("POST", "/import/job/<int:transfer_id>/confirm", IMPORT, "update")
def confirm_import(transfer_id: int) -> Any:
    preview = _own(IMPORT, transfer_id)

    def confirm() -> Any:
        confirmed = launching.confirm_preview(preview, str(the_admin().id))
        audit("confirmed preview %d as import %d", transfer_id, confirmed)
        return back_to("import_job", transfer_id=confirmed)

    try:
        return act_once("confirmed", confirm)
    except Refused:
        tell(_("This file was used already, or has expired. Upload it again."), "warning")
        return back_to("import_job", transfer_id=transfer_id)
