"""Taking the one table out of an archive, within limits that are counted as it is read."""

import bz2
import gzip
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO

from shop.errors import Refused
from shop.texts import Text

MAX_UPLOAD = 100 * 2**20
MAX_EXTRACTED = 512 * 2**20
MAX_ENTRIES = 1000
FORMATS = {".csv": "csv", ".tsv": "csv", ".txt": "csv", ".xlsx": "xlsx", ".xml": "xml"}
FORMATS |= {".json": "json", ".jsonl": "json", ".ndjson": "json"}
# The longer ending of two comes first.
ARCHIVES = {".tar.gz": "tar.gz", ".tgz": "tar.gz", ".tar.bz2": "tar.bz2", ".tbz2": "tar.bz2"}
ARCHIVES |= {".tar": "tar", ".zip": "zip", ".gz": "gzip", ".bz2": "bzip2"}
_BLOCK = 2**20
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, OSError, ValueError)
TOO_LARGE = "The file is larger than 100 MB. Split it, or compress it as a zip."


def split_name(name: str) -> tuple[str, str | None, str | None]:
    """The name without its archive's ending, the format that this says, and the archive."""
    ending = next((each for each in ARCHIVES if name.lower().endswith(each)), "")
    inner = name[: len(name) - len(ending)]
    return inner, FORMATS.get(PurePosixPath(inner).suffix.lower()), ARCHIVES.get(ending)


def check_name(name: str) -> None:
    if split_name(name)[1:] == (None, None):
        raise Refused(
            Text(
                '"{}" does not have a supported extension. Use .csv, .xlsx, .json or .xml, on '
                "its own or in a zip, tar, gzip or bzip2 archive.",
                name,
            )
        )


class Budget:
    """What is left of the limits, for an archive and the workbook in it together."""

    def __init__(self) -> None:
        self._bytes = MAX_EXTRACTED

    def admit(self, entries: int, declared_bytes: int) -> None:
        if entries > MAX_ENTRIES:
            raise Refused("The archive has more than 1,000 entries. Leave only the table in it.")
        if declared_bytes > self._bytes:
            raise Refused("The file takes more than 512 MB once extracted. Split it.")

    def blocks(self, source: IO[bytes]) -> Iterator[bytes]:
        while block := source.read(_BLOCK):
            self.admit(0, len(block))
            self._bytes -= len(block)
            yield block

    def copy(self, source: IO[bytes], target: Path) -> None:
        with target.open("wb") as output:
            output.writelines(self.blocks(source))


@contextmanager
def refusing_damage(what: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, RuntimeError, RecursionError) as error:
        if isinstance(error, OSError) and error.errno not in (None, 22):
            raise
        raise Refused(
            Text(
                "The file is not a readable {}: it is damaged, protected by a password, or of "
                "another kind than its name says.",
                what,
            )
        ) from error


def extract(path: Path, archive: str, folder: Path, budget: Budget) -> tuple[Path, str]:
    """The table's copy in the folder, and its format. No name in the archive is used for it."""
    with refusing_damage(f"{archive} archive"):
        if archive == "zip":
            return _from_zip(path, folder, budget)
        if archive.startswith("tar"):
            return _from_tar(path, archive, folder, budget)
        with _decompressed(path, archive) as source:
            budget.copy(source, folder / "table")
        return folder / "table", split_name(path.name)[1] or "csv"


def _decompressed(path: Path, archive: str) -> IO[bytes]:
    openers = {"gzip": gzip.open, "tar.gz": gzip.open, "bzip2": bz2.open, "tar.bz2": bz2.open}
    stream: IO[bytes] = openers.get(archive, open)(path, "rb")  # type: ignore[operator]
    return stream


@contextmanager
def checked_zip(path: Path, budget: Budget) -> Iterator[zipfile.ZipFile]:
    # Opening reads the whole directory, which takes seconds if it has a million entries.
    with path.open("rb") as stream:
        end = zipfile._EndRecData(stream)  # type: ignore[attr-defined]
        budget.admit(max(end[4], end[5] // 2000) if end else 0, 0)
        with zipfile.ZipFile(stream) as archive:
            entries = archive.infolist()
            budget.admit(len(entries), sum(entry.file_size for entry in entries))
            for entry in entries:
                _check_entry(entry.filename, stat.S_ISLNK(entry.external_attr >> 16))
                # A declared size may lie, and would end the count early.
                entry.file_size = MAX_EXTRACTED + _BLOCK
            yield archive


def _from_zip(path: Path, folder: Path, budget: Budget) -> tuple[Path, str]:
    with checked_zip(path, budget) as archive:
        name, file_format = _the_table(archive.namelist())
        with archive.open(name) as source:
            budget.copy(source, folder / "table")
    return folder / "table", file_format


def _from_tar(path: Path, archive: str, folder: Path, budget: Budget) -> tuple[Path, str]:
    # Unpacked through the budget first, since tarfile trusts the sizes in its own headers.
    with _decompressed(path, archive) as source:
        with suppress(tarfile.TarError):
            budget.admit(0, tarfile.TarInfo.frombuf(source.read(512), "utf-8", "replace").size)
        source.seek(0)
        budget.copy(source, folder / "archive")
    with tarfile.open(folder / "archive", "r:") as tar:
        files = []
        for count, entry in enumerate(tar, start=1):
            budget.admit(count, 0)
            _check_entry(entry.name, entry.issparse() or not (entry.isreg() or entry.isdir()))
            files += [entry.name] if entry.isreg() else []
        name, file_format = _the_table(files)
        member = tar.extractfile(name)
        assert member
        Budget().copy(member, folder / "table")
    return folder / "table", file_format


def _check_entry(name: str, is_link: bool) -> None:
    if is_link or re.match(r"[/\\]|[A-Za-z]:", name) or ".." in re.split(r"[/\\]", name):
        raise Refused(
            Text(
                'The archive\'s entry {} is a link, or has an absolute name or "..". Make a new '
                "archive with only the table in it.",
                repr(name[:80]),
            )
        )


def _the_table(names: list[str]) -> tuple[str, str]:
    tables = [
        (name, FORMATS[path.suffix.lower()])
        for name in names
        if (path := PurePosixPath(name)).suffix.lower() in FORMATS
        and not path.name.startswith((".", "~$"))
        and "__MACOSX" not in path.parts
        and path.stem.lower() not in ("readme", "license", "lisezmoi")
    ]
    if not tables:
        raise Refused("The archive holds no .csv, .xlsx, .json or .xml file.")
    if len(tables) > 1:
        listing = ", ".join(repr(name) for name, _ in tables[:5])
        raise Refused(
            Text("The archive holds several tables ({}). Send them one at a time.", listing)
        )
    return tables[0]
