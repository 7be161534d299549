"""A file that outlives one form: it waits in the data folder, under a signed ticket."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from flask import abort, after_this_request, current_app, request, send_file
from itsdangerous import BadSignature, URLSafeSerializer

from shop.actors.transfers import storage
from shop.actors.transfers.files.headers import LEFT_OUT
from shop.actors.transfers.files.questions import Answers
from shop.actors.transfers.sources import blocks_of, save_upload
from shop.actors.transfers.storage import IMPORT, Stored, file_at, folder_of, new_file
from shop.admin.guard import the_admin
from shop.admin.language import _
from shop.errors import Refused
from shop.host.runtime import current_runtime

AS_FOUND = "(as found)"


def _signer() -> URLSafeSerializer:
    return URLSafeSerializer(current_app.secret_key or "", salt=f"shop upload {the_admin().id}")


def _used_up() -> Refused:
    return Refused(_("This file was used already, or has expired. Upload it again."))


@dataclass(frozen=True)
class Upload:
    # In this server's data folder. With SHOP_FILES_URL it stays there only for this request.
    file: Path
    name: str

    @cached_property
    def ticket(self) -> str:
        storage.keep(current_runtime(), self.file, leave_a_copy=True)
        return _signer().dumps([self.file.name, self.name])

    def copy(self) -> Path:
        """For an import to use up, so that the form can be corrected and sent again."""
        return storage.copy_to(self.file, new_file(current_runtime(), IMPORT, self.name))

    def discard(self) -> None:
        self.file.unlink(missing_ok=True)
        if stored := file_at(current_runtime(), IMPORT, self.file.name):
            storage.remove(stored)


def the_upload() -> Upload:
    runtime, sent = current_runtime(), request.files.get("file")
    if sent and sent.filename:
        return _for_this_request(
            save_upload(runtime, blocks_of(sent.stream), sent.filename), sent.filename
        )
    try:
        stored, name = _signer().loads(request.form.get("ticket", ""))
    except BadSignature:
        raise Refused(_("Choose a file.")) from None
    return upload_of(file_at(runtime, IMPORT, stored), name)


def upload_of(file: Stored | None, name: str) -> Upload:
    if isinstance(file, Path):
        return Upload(file, name)
    with suppress(FileNotFoundError):
        if file:
            (folder := folder_of(current_runtime(), IMPORT)).mkdir(parents=True, exist_ok=True)
            return _for_this_request(storage.copy_to(file, folder / storage.name_of(file)), name)
    raise _used_up()


def _for_this_request(file: Path, name: str) -> Upload:
    def drop_the_copy(response: Any) -> Any:
        file.unlink(missing_ok=True)
        return response

    if storage.files_url(current_runtime()):
        after_this_request(drop_the_copy)
    return Upload(file, name)


def download(file: Stored | None, name: str) -> Any:
    with (
        suppress(FileNotFoundError),
        storage.fetched(current_runtime(), file or abort(404)) as copy,
    ):
        # Named outright: guessed from ".gz", a browser would unpack it under the same name.
        return send_file(copy, "application/octet-stream", True, name)
    abort(404)


def answers_in_the_form() -> Answers:
    form = request.form
    columns = {
        name.removeprefix("column-"): header or LEFT_OUT
        for name, header in form.items()
        if name.startswith("column-") and header != AS_FOUND
    }
    typed = {
        name: form.get(name, "").strip(" ") or None
        for name in ("decimal", "encoding", "currency", "separator")
    }
    answers = Answers(columns, header_row=form.get("header_row", type=int), **typed)
    # Those choices were among other headers.
    if form.get("listed_for") not in (None, reading_key(form.get("kind", ""), answers)):
        return replace(answers, columns={})
    return answers


def reading_key(kind: str, answers: Answers) -> str:
    return ascii((kind, answers.checked().separator, answers.header_row))
