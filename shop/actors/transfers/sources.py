"""Copying an import's file from a path, a URL or an open file."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from os import PathLike
from pathlib import Path
from typing import IO, NamedTuple

import sqlalchemy as sa

from shop.actors.transfers import storage
from shop.actors.transfers.files import archives
from shop.actors.transfers.files.reading import check_file
from shop.actors.transfers.remote import Remote, is_url
from shop.db.tables import import_sources
from shop.errors import Refused
from shop.host.runtime import Runtime
from shop.host.transactions import reading

Source = str | PathLike[str] | IO[bytes]


class Copy(NamedTuple):
    file: Path
    name: str
    # Its row in `shop_import_sources`.
    identity: dict[str, str]

    def was_applied_last(self, runtime: Runtime) -> bool:
        with reading(runtime) as connection:
            return bool(
                connection.execute(sa.select(import_sources).filter_by(**self.identity)).first()
            )


def fetch(runtime: Runtime, kind: str, source: Source, name: str | None) -> Copy:
    if is_url(source):
        remote = Remote(str(source))
        name, place = name or remote.file_name, remote.place
        with closing(remote.blocks()) as blocks:
            file = save_upload(runtime, blocks, name)
    elif isinstance(source, str | PathLike):
        path = Path(source)
        if not (name and path.is_file()):
            check_file(path)
        name, place = name or path.name, str(path.absolute())
        with path.open("rb") as opened:
            file = save_upload(runtime, blocks_of(opened), name)
    elif name and isinstance(source.read(0), bytes):
        file, place = save_upload(runtime, blocks_of(source), name), name
    else:
        raise Refused(
            'Open the file in binary mode, and give its name, as in file_name="stock.csv".'
        )
    with file.open("rb") as opened:
        digest = hashlib.file_digest(opened, "sha256").hexdigest()
    key = hashlib.sha256(ascii((kind, place, name)).encode()).hexdigest()
    return Copy(file, name, {"source": key, "digest": digest})


def blocks_of(source: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(source.read, 2**20), b"")


def save_upload(runtime: Runtime, blocks: Iterable[bytes], name: str) -> Path:
    archives.check_name(name)
    file = storage.new_file(runtime, storage.IMPORT, name)
    try:
        with file.open("wb") as output:
            for block in blocks:
                output.write(block)
                if output.tell() > archives.MAX_UPLOAD:
                    raise Refused(archives.TOO_LARGE)
    except BaseException:
        file.unlink(missing_ok=True)
        raise
    return file
