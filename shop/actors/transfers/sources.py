"""Copying an import's file from a path, a URL or an open file."""

import hashlib
import re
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
from shop.actors.transfers.remote import Remote, Unreachable, is_url
from shop.db.tables import import_sources
from shop.errors import Refused
from shop.host.runtime import Runtime
from shop.host.transactions import reading
from shop.texts import Text

Source = str | PathLike[str] | IO[bytes]
_WEB_PAGE = re.compile(rb"(?i)\W{0,200}(?:doctype html|html[\s>])")


class Copy(NamedTuple):
    file: Path
    name: str
    # Its rows in `shop_import_sources`: with its URL's query and, if it has one, without. A query
    # may choose among a supplier's files, or be a signature that is new each night.
    identities: list[dict[str, str]]

    def was_applied_last(self, runtime: Runtime) -> bool:
        with reading(runtime) as connection:
            for each in self.identities:
                query = sa.select(import_sources.c.digest).filter_by(source=each["source"])
                if last := connection.scalar(query):
                    return bool(last == each["digest"])
        return False


def fetch(runtime: Runtime, kind: str, source: Source, name: str | None) -> Copy:
    if is_url(source):
        remote = Remote(str(source))
        name, places = name or remote.file_name, [remote.place + remote.query, remote.place]
        with closing(remote.blocks()) as blocks:
            file = save_upload(runtime, _unless_it_is_an_outage(blocks, name), name)
    elif isinstance(source, str | PathLike):
        path = Path(source)
        if not (name and path.is_file()):
            check_file(path)
        name, places = name or path.name, [str(path.absolute())]
        with path.open("rb") as opened:
            file = save_upload(runtime, blocks_of(opened), name)
    elif name and isinstance(source.read(0), bytes):
        file, places = save_upload(runtime, blocks_of(source), name), [name]
    else:
        raise Refused(
            'Open the file in binary mode, and give its name, as in file_name="stock.csv".'
        )
    with file.open("rb") as opened:
        digest = hashlib.file_digest(opened, "sha256").hexdigest()
    keys = (hashlib.sha256(ascii((kind, each, name)).encode()).hexdigest() for each in places)
    return Copy(file, name, [{"source": key, "digest": digest} for key in dict.fromkeys(keys)])


def _unless_it_is_an_outage(blocks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """A server that is down for maintenance may answer with success all the same."""
    if not (first := next(blocks, b"")) or _WEB_PAGE.match(first):
        raise Unreachable(
            Text(
                'The server gave a web page, or nothing, in place of "{}". Check the URL, its '
                "credentials, and that the server is up.",
                name,
            )
        )
    yield first
    yield from blocks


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
