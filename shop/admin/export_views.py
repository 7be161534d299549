"""Launching an export, and fetching its file."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from flask import request

from shop.actors.transfers import launching
from shop.actors.transfers.storage import EXPORT
from shop.admin.guard import audit, back_to
from shop.admin.language import _
from shop.admin.pages import render
from shop.admin.transfers import (
    ARCHIVES,
    FORMATS,
    count_launch,
    form_page,
    own_transfer,
    record_launch,
)
from shop.admin.uploads import (
    download,
)
from shop.errors import Refused
from shop.host.runtime import current_runtime


def export_form() -> Any:
    return form_page(EXPORT)


def launch_export() -> Any:
    runtime, form = current_runtime(), request.form
    kind, file_format, archive = (
        form.get("kind", ""),
        form.get("format", "csv"),
        form.get("archive", ""),
    )
    try:
        if file_format not in FORMATS or archive not in ARCHIVES:
            raise Refused(_("Choose a format and an archive from the lists."))
        name = f"{kind}.{file_format}{ARCHIVES[archive]}"
        draft = launching.draft_export(
            runtime, kind, name, form.get("from"), form.get("to"), "semicolons" in form
        )
        draft["file_name"] = name.replace(kind, f"{kind}-{_span_of(draft['options'])}", 1)
        count_launch()
    except Refused as problem:
        return form_page(EXPORT, problem)
    transfer_id = record_launch(draft)
    audit("launched export %d, of %s", transfer_id, kind)
    return back_to("export_job", transfer_id=transfer_id)


def _span_of(options: Mapping[str, Any]) -> str:
    if options["from"] or options["to"]:
        return f"{options['from'] or 'start'}-to-{options['to'] or 'now'}-times-in-utc"
    return str(datetime.now(current_runtime().config.timezone).date())


def export_job(transfer_id: int) -> str:
    return render("transfer.html", transfer=own_transfer(EXPORT, transfer_id))


def download_export(transfer_id: int) -> Any:
    transfer = own_transfer(EXPORT, transfer_id)
    audit("downloaded export %d", transfer_id)
    return download(transfer.file, transfer.file_name)
