"""Launching an import, matching its columns, and following it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from flask import abort, request, send_file
from marshmallow.fields import String

from shop.actors.transfers import kinds, launching
from shop.actors.transfers.files.questions import Answers, OpenQuestions, Question, Reading
from shop.actors.transfers.files.reading import open_table
from shop.actors.transfers.files.writing import write_table
from shop.actors.transfers.layouts import forget_layout, layouts_of
from shop.actors.transfers.storage import IMPORT, keep
from shop.admin.guard import audit, back_to, the_admin
from shop.admin.language import _
from shop.admin.pages import render, tell
from shop.admin.transfers import TooMany, count_launch, form_page, own_transfer, record_launch
from shop.admin.uploads import (
    AS_FOUND,
    Upload,
    answers_in_the_form,
    download,
    reading_key,
    the_upload,
    upload_of,
)
from shop.errors import Refused
from shop.host.runtime import current_runtime


def import_form() -> Any:
    return form_page(IMPORT)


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


def launch_import() -> Any:
    runtime, form = current_runtime(), request.form
    kind, preview, is_matched = form.get("kind", ""), "preview" in form, "listed_for" in form
    upload = None
    try:
        declared = kinds.kind_named(runtime, kinds.imports, kind)
        upload, answers = the_upload(), answers_in_the_form()
        # The matching screen shows every answer, a layout's too.
        layouts = () if is_matched else layouts_of(runtime, kind)
        draft = launching.draft_import(runtime, kind, upload.file, upload.name, answers, layouts)
        count_launch()
    except OpenQuestions as asked:
        assert upload
        return _matching(declared, upload, asked.reading, preview, asked.questions)
    except Refused as problem:
        if upload and is_matched and (shown := _reading_of(declared, upload)):
            return _matching(declared, upload, shown, preview, problem=problem), 422
        if upload and problem.field is None and not isinstance(problem, TooMany):
            upload.discard()
            upload = None
        return form_page(
            IMPORT, problem if isinstance(problem, TooMany) else problem.about("file"), upload
        )
    draft["path"] = keep(runtime, upload.copy() if form.get("ticket") else upload.file)
    if earlier := form.get("replaces", type=int):
        launching.withdraw(own_transfer(IMPORT, earlier))
    transfer_id = record_launch(draft, dry_run=preview, to_confirm=preview)
    audit("launched import %d, of %s%s", transfer_id, kind, ", as a preview" if preview else "")
    return back_to("import_job", transfer_id=transfer_id)


def _reading_of(
    kind: kinds.ImportKind, upload: Upload, answers: Answers | None = None
) -> Reading | None:
    """By those answers or else the form's, and without the columns if they cannot hold."""
    columns = kind.columns_in(current_runtime())
    with suppress(Refused):
        answers = answers or answers_in_the_form()
        for tried in (answers, replace(answers, columns={})):
            try:
                with open_table(upload.file, columns, tried, upload.file.parent) as table:
                    found = table.reading()
            except OpenQuestions as asked:
                found = asked.reading
            except Refused:
                continue
            return found._replace(answers=replace(found.answers, columns=answers.columns))
    return None


def _matching(
    kind: kinds.ImportKind,
    upload: Upload,
    reading: Reading,
    preview: bool,
    questions: Sequence[Question] = (),
    problem: Refused | None = None,
    replaces: int | None = None,
) -> str:
    # A currency may come from several places, which one header would not cover.
    found = {**reading.guesses, **dict.fromkeys(kind.columns.qualifiers, AS_FOUND)}
    offered = current_runtime().modules.active(kinds.imports)
    fitting = (name for name, each in offered.items() if _fits(each, reading.headers))
    return render(
        "columns.html",
        problem,
        kind=kind,
        kinds=offered,
        fitting=None if _fits(kind, reading.headers) else next(fitting, None),
        upload=upload,
        reading=reading,
        questions={each.about: each for each in questions},
        chosen=found | {**reading.answers.columns},
        as_found=AS_FOUND,
        listed_for=reading_key(kind.name, reading.answers),
        preview=preview,
        replaces=replaces or request.form.get("replaces"),
    )


def _fits(kind: kinds.ImportKind, headers: Sequence[str]) -> bool:
    return not kind.columns.missing(kind.columns.match(headers, {}), {})


def match_again(transfer_id: int) -> str:
    transfer = own_transfer(IMPORT, transfer_id)
    kind = kinds.kind_named(current_runtime(), kinds.imports, transfer.kind)
    upload = upload_of(transfer.file or abort(404), transfer.file_name)
    reading = _reading_of(kind, upload, Answers(**transfer.options["read"])) or abort(404)
    return _matching(kind, upload, reading, True, replaces=transfer_id)


def forget_a_layout(layout_id: int) -> Any:
    forget_layout(current_runtime(), layout_id)
    audit("forgot layout %d", layout_id)
    tell(_("The layout is forgotten. The next such file is asked about again."))
    return back_to("import_form")


def import_job(transfer_id: int) -> str:
    return render("transfer.html", transfer=own_transfer(IMPORT, transfer_id))


def download_refusals(transfer_id: int) -> Any:
    file = own_transfer(IMPORT, transfer_id).refusals
    return download(file, f"refused-rows-{transfer_id}{Path(file or '').suffix}")


def confirm_import(transfer_id: int) -> Any:
    preview = own_transfer(IMPORT, transfer_id)
    try:
        confirmed = preview.options.get("confirmed_as") or launching.confirm_preview(
            preview, the_admin().name
        )
        audit("confirmed preview %d as import %d", transfer_id, confirmed)
    except Refused:
        if not (confirmed := own_transfer(IMPORT, transfer_id).options.get("confirmed_as")):
            tell(_("This file was used already, or has expired. Upload it again."), "warning")
    return back_to("import_job", transfer_id=confirmed or transfer_id)
