"""A file at a URL, through fsspec. Each wait has a deadline, and no error quotes a credential."""

import math
import re
import string
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from shop.actors.transfers.files.archives import FORMATS, split_name
from shop.errors import Refused, ShopError, UserFacingError, missing_extra
from shop.texts import Text

T = TypeVar("T")
LONGEST_WAIT = 60.0
_BLOCK = 2**20


class Unreachable(ShopError, UserFacingError):
    """Worth a retry: the server may be back, or the file there, in a while."""

    is_missing = False


def is_url(given: object) -> bool:
    return isinstance(given, str) and re.match(r"\s*[A-Za-z][\w+]+://", given) is not None


class Remote:
    def __init__(self, url: str) -> None:
        try:
            self._parts = parts = urlsplit(url.strip())
            _ = parts.port
        except ValueError:
            raise Refused(
                "The URL cannot be read. In a password, write each sign as its % code."
            ) from None
        self._is_web = parts.scheme in ("http", "https")
        self._server = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        # The same for any credentials.
        self.place = self._server + parts.path
        self.query = parts.query and f"?{parts.query}"
        # On the web, a user's name with no password is a token.
        self.has_credentials = bool(
            parts.password or parts.query or (self._is_web and parts.username)
        )

    @property
    def file_name(self) -> str:
        """With no known ending, it is what the query says, as in `?format=xlsx`, or else CSV.

        Such a path may end with a token, so the name is then the server's.
        """
        name = PurePosixPath(unquote(self._parts.path)).name.partition(";")[0]
        if any(split_name(name)[1:]):
            return name
        endings = (f".{value.lower()}" for _, value in parse_qsl(self._parts.query))
        return f"{self._parts.hostname}{next(filter(FORMATS.__contains__, endings), '.csv')}"

    def blocks(self) -> Generator[bytes, None, None]:
        options = {"block_size": 0} if self._is_web else {"cache_type": "none"}
        with self._connected() as (files, path):
            source = _waiting(partial(files.open, path, "rb", **options))
            while block := _waiting(partial(source.read, _BLOCK)):
                yield block
            _waiting(source.close)

    def put(self, file: Path) -> None:
        """It appears only when it is whole."""
        with self._connected() as (files, path), file.open("rb") as source:
            # Object storage has no folders, and shows no half of a file.
            draft = path if files.async_impl else f"{path}.part"
            if draft != path:
                _waiting(partial(files.makedirs, path.rpartition("/")[0] or "/", exist_ok=True))
            target = _waiting(partial(files.open, draft, "wb", block_size=5 * _BLOCK))
            try:
                while block := source.read(_BLOCK):
                    _waiting(partial(target.write, block))
            except BaseException:
                # Or it would be closed when it is collected, and so be committed.
                with suppress(AttributeError):
                    target.closed = True
                raise
            _waiting(target.close)
            if draft != path:
                _waiting(partial(files.mv, draft, path))

    def remove(self) -> None:
        with self._connected() as (files, path), suppress(FileNotFoundError):
            _waiting(partial(files.rm, path))

    def listing(self) -> dict[str, float]:
        """The names of this folder's files, and when each was written."""
        with self._connected() as (files, path), suppress(FileNotFoundError):
            files.invalidate_cache()
            found = _waiting(partial(files.ls, path, detail=True))
            return {
                PurePosixPath(each["name"]).name: _time_of(each)
                for each in found
                if each["type"] == "file"
            }
        return {}

    @contextmanager
    def _connected(self) -> Iterator[tuple[Any, str]]:
        files = None
        try:
            files, path = _waiting(self._connect)
            yield files, path
        except ShopError:
            raise
        except Exception as error:
            raise self._failure(error) from None
        finally:
            if self._parts.scheme in ("sftp", "ssh") and files:
                files.client.close()

    def _connect(self) -> tuple[Any, str]:
        import fsspec

        parts = self._parts
        try:
            kind = fsspec.get_filesystem_class(parts.scheme)
        except ImportError:
            if parts.scheme in ("s3", "sftp"):
                raise missing_extra(f"A URL with {parts.scheme}://", parts.scheme) from None
            raise Refused(
                Text("The package that fsspec needs for {}:// is not installed.", parts.scheme)
            ) from None
        except ValueError:
            raise Refused(
                Text("No URL begins with {}://. Use https, sftp or s3.", parts.scheme)
            ) from None
        if self._is_web:
            return kind(encoded=True), quote(parts.geturl(), safe=string.punctuation)
        place, names = (
            unquote(self.place),
            ("key", "secret") if parts.scheme == "s3" else ("username", "password"),
        )
        given = zip(names, (parts.username, parts.password), strict=True)
        options = kind._get_kwargs_from_urls(place) | {
            name: unquote(each) for name, each in given if each
        }
        if parts.scheme in ("sftp", "ssh"):
            kind, options["skip_instance_cache"] = _heeding_known_hosts(kind), True
        return kind(**options), kind._strip_protocol(place)

    def _failure(self, error: Exception) -> Unreachable:
        """A library's own text may hold the URL, and a path may be a secret too."""
        cause = error.__cause__ if self._is_web and error.__cause__ else error
        status = getattr(cause, "status", None)
        failure = Unreachable(
            Text(
                'The file "{}" at {} cannot be reached ({}). Check the URL, its '
                "credentials, and that the server is up.",
                *(
                    self.file_name if self._is_web else PurePosixPath(self._parts.path).name,
                    self._server,
                    f"HTTP {status}" if status else type(cause).__name__,
                ),
            )
        )
        failure.is_missing = isinstance(cause, FileNotFoundError)
        return failure


def _heeding_known_hosts(sftp: Any) -> Any:
    """fsspec's own takes any key, even one that `~/.ssh/known_hosts` contradicts."""
    import paramiko

    def connect(self: Any) -> None:
        self.client = paramiko.SSHClient()
        self.client.load_system_host_keys()
        self.client.set_missing_host_key_policy(paramiko.AutoAddPolicy())
        self.client.connect(self.host, **self.ssh_kwargs)
        self.ftp = self.client.open_sftp()

    return type("Sftp", (sftp,), {"_connect": connect})


def _time_of(entry: dict[str, Any]) -> float:
    found = next(filter(None, map(entry.get, ("LastModified", "mtime", "last_modified"))), math.inf)
    return float(found.timestamp() if hasattr(found, "timestamp") else found)


def _waiting(call: Callable[[], T]) -> T:
    """In a thread that can be left behind, since not every file system has timeouts."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="shop-remote", daemon=True).start()
    return result.result(LONGEST_WAIT)
