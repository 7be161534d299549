"""A file that says when an alert was last sent, for the time that the database cannot."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# For when the disk is full too. Each process then alerts for itself.
_remembered: dict[Path, float] = {}


class Marker:
    """Its blocks change nothing if they raise."""

    def __init__(self, file: Path) -> None:
        self._file = file

    @contextmanager
    def at_most_every(self, seconds: float) -> Iterator[bool]:
        with self._alone():
            is_due = abs(time.time() - self._set_at()) > seconds
            yield is_due
            if is_due:
                try:
                    self._file.touch()
                except OSError:
                    _remembered[self._file] = time.time()

    @contextmanager
    def removing(self) -> Iterator[bool]:
        if not self._set_at():
            yield False
            return
        with self._alone():
            yield bool(self._set_at())
            _remembered.pop(self._file, None)
            with suppress(OSError):
                self._file.unlink()

    def _set_at(self) -> float:
        with suppress(OSError):
            return self._file.stat().st_mtime
        return _remembered.get(self._file, 0)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with ExitStack() as stack:
            with suppress(OSError):
                self._file.parent.mkdir(parents=True, exist_ok=True)
                lock = stack.enter_context(self._file.with_name(".alert-lock").open("a"))
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield
