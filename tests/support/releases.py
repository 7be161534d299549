"""The code of a past release, taken from git, to run beside today's."""

import io
import subprocess
import zipfile

from tests.support.site import ROOT

FIRST, SECOND = "34faf43", "fe6b5d8"


def unpack(commit, folder):
    """Gives the folder, for a process's PYTHONPATH, or None if git does not have the commit."""
    archive = subprocess.run(
        ["git", "archive", "--format=zip", commit], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        return None
    with zipfile.ZipFile(io.BytesIO(archive.stdout)) as files:
        files.extractall(folder)
    # Where a wheel has them. Otherwise today's would be found.
    (folder / "migrations").rename(folder / "shop" / "migrations")
    return folder
