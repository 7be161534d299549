"""Where uploads, exports and refused rows are kept: the data folder, or SHOP_FILES_URL.

A file is always written and read in the data folder, so with a URL it is copied there and back.
"""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from werkzeug.utils import secure_filename

from shop.actors.transfers.files.archives import split_name
from shop.actors.transfers.remote import Remote, Unreachable, is_url
from shop.errors import ConfigurationError, Refused
from shop.host.runtime import Runtime
from shop.texts import Text

IMPORT, EXPORT, FETCHED = "import", "export", "fetched"
# A path, or a URL.
Stored = Path | str


def files_url(runtime: Runtime) -> str | None:
    if not (url := runtime.config.get("SHOP_FILES_URL").rstrip("/")):
        return None
    if not is_url(url) or Remote(url).has_credentials:
        raise ConfigurationError(
            "SHOP_FILES_URL is a URL such as s3://bucket/shop, with no password or query. "
            "Put its credentials in fsspec's configuration."
        )
    return url


def folder_of(runtime: Runtime, direction: str) -> Path:
    return runtime.config.data_folder / "data-transfer" / direction


def new_file(runtime: Runtime, direction: str, name: str) -> Path:
    """A safe name that nobody can guess, with the endings of the given one."""
    inner, file_format, _ = split_name(name)
    ending = (Path(inner).suffix if file_format else "") + name[len(inner) :]
    stem = secure_filename(name[: len(name) - len(ending)])[:60].replace(".", "_")
    folder = folder_of(runtime, direction)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refused(
            Text("The data folder cannot be written ({}). Check SHOP_DATA_DIR.", error)
        ) from None
    return folder / f"{secrets.token_hex(8)}-{stem}{ending.lower()}"


def keep(runtime: Runtime, file: Path, *, leave_a_copy: bool = False) -> str:
    """Gives what a row stores. That is relative, so it holds in the next release's folder."""
    if url := files_url(runtime):
        try:
            Remote(f"{url}/{file.parent.name}/{file.name}").put(file)
        finally:
            if not leave_a_copy:
                file.unlink()
    return file.relative_to(runtime.config.data_folder).as_posix()


def file_at(runtime: Runtime, direction: str, path: str | None) -> Stored | None:
    """Only the last part is used, so that no row can point outside the transfers' own folders."""
    name = Path(path or "").name.removeprefix("..")
    file = folder_of(runtime, direction) / name
    if file.is_file() and not file.is_symlink():
        return file
    return f"{url}/{direction}/{name}" if name and (url := files_url(runtime)) else None


def name_of(file: Stored) -> str:
    return Path(file).name


def copy_to(file: Stored, target: Path) -> Path:
    """Raises FileNotFoundError if it has gone."""
    if isinstance(file, Path):
        return shutil.copyfile(file, target)
    try:
        with target.open("wb") as output:
            output.writelines(Remote(file).blocks())
    except Unreachable as error:
        target.unlink()
        raise (FileNotFoundError(name_of(file)) if error.is_missing else error) from None
    return target


@contextmanager
def fetched(runtime: Runtime, file: Stored) -> Iterator[Path]:
    if isinstance(file, Path):
        yield file
        return
    copy = new_file(runtime, FETCHED, name_of(file))
    try:
        yield copy_to(file, copy)
    finally:
        copy.unlink(missing_ok=True)


def replace(file: Stored, draft: Path) -> None:
    if isinstance(file, Path):
        draft.replace(file)
    else:
        Remote(file).put(draft)


def remove(file: Stored) -> None:
    if isinstance(file, Path):
        file.unlink(missing_ok=True)
    else:
        Remote(file).remove()


def stored_files(runtime: Runtime, direction: str) -> dict[Stored, float]:
    """With the time at which each was written."""
    found: dict[Stored, float] = {}
    for file in folder_of(runtime, direction).glob("*"):
        with suppress(FileNotFoundError):
            found |= {file: file.lstat().st_mtime} if file.is_file() else {}
    if url := files_url(runtime):
        listing = Remote(f"{url}/{direction}").listing()
        found |= {f"{url}/{direction}/{name}": written for name, written in listing.items()}
    return found


def try_a_write(runtime: Runtime) -> None:
    (file := new_file(runtime, EXPORT, "trial.csv")).write_text("trial")
    remove(file_at(runtime, EXPORT, keep(runtime, file)) or file)
