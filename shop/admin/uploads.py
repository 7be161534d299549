"""A file that outlives one form: it waits in the data folder, under a signed ticket."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from flask import current_app, request
from itsdangerous import BadSignature, URLSafeSerializer

from shop.actors.transfers.launching import keep_upload
from shop.actors.transfers.records import IMPORT, file_at, new_file
from shop.admin.guard import the_admin
from shop.admin.language import _
from shop.errors import Refused
from shop.host.runtime import current_runtime


def _signer() -> URLSafeSerializer:
    return URLSafeSerializer(current_app.secret_key or "", salt=f"shop upload {the_admin().id}")


def _used_up() -> Refused:
    return Refused(_("This file was used already, or has expired. Upload it again."))


@dataclass(frozen=True)
class Upload:
    file: Path
    name: str

    @property
    def ticket(self) -> str:
        return _signer().dumps([self.file.name, self.name])

    def copy(self) -> "Upload":
        """For an import to use up, so that the form can be corrected and sent again."""
        target = new_file(current_runtime(), IMPORT, self.name)
        return Upload(shutil.copyfile(self.file, target), self.name)

    def take(self) -> "Upload":
        """Rename it, so that of two clicks only one gets it."""
        try:
            return Upload(
                self.file.rename(new_file(current_runtime(), IMPORT, self.name)), self.name
            )
        except FileNotFoundError:
            raise _used_up() from None


def the_upload() -> Upload:
    runtime, sent = current_runtime(), request.files.get("file")
    if sent and sent.filename:
        return Upload(keep_upload(runtime, sent.stream, sent.filename), sent.filename)
    try:
        stored, name = _signer().loads(request.form.get("ticket", ""))
    except BadSignature:
        raise Refused(_("Choose a file.")) from None
    if (file := file_at(runtime, IMPORT, stored)) is None:
        raise _used_up()
    return Upload(file, name)
