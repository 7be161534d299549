"""What a process runs with, so that a worker that differs from the rest can be found."""

import json
import secrets
import sys
from contextlib import suppress
from tempfile import TemporaryFile
from typing import NamedTuple

from shop.actors.mail.settings import describe_mailer
from shop.host.runtime import Runtime


class Setup(NamedTuple):
    code_release: str
    interpreter: str
    # JSON: each queue's place.
    transports: str
    mailer: str
    # Empty if the folder cannot be written.
    data_folder_id: str


def current_setup(runtime: Runtime) -> Setup:
    mailers = dict.fromkeys([describe_mailer(runtime), describe_mailer(runtime, for_mailing=True)])
    return Setup(
        runtime.config.release,
        f"Python {sys.version.split()[0]} in {sys.prefix}",
        json.dumps({name: str(queue) for name, queue in runtime.all_queues().items()}),
        " and ".join(mailers),
        _data_folder_id(runtime),
    )


def _data_folder_id(runtime: Runtime) -> str:
    """Kept in the folder itself, since one path on two servers may be two folders."""
    marker = runtime.config.data_folder / ".folder-id"
    try:
        marker.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=marker.parent).close()
        with suppress(FileExistsError):
            marker.mkdir()
        # A folder's entry appears whole, where a file could be read half written.
        if not any(marker.iterdir()):
            (marker / secrets.token_hex(16)).touch()
        return min(marker.iterdir(), key=lambda each: (each.stat().st_mtime_ns, each.name)).name
    except OSError:
        return ""
