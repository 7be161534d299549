"""The pytest plugin. It is on wherever shop-jobs is installed."""

from collections.abc import Iterator

import pytest

from shop.host.runtime import current_runtime, forget_shops, stand_ins
from shop.testing.queue import FailedJob, Jobs
from shop.testing.stand_in import SentJob

__all__ = ["FailedJob", "Jobs", "SentJob", "jobs", "migrate"]


@pytest.fixture
def jobs() -> Iterator[Jobs]:
    """Takes the place of every queue for one test. Nothing runs until `jobs.drain()`."""
    queue = Jobs()
    stand_ins.append(queue._queue)
    try:
        yield queue
    finally:
        stand_ins.remove(queue._queue)
        queue._queue.close()
        forget_shops()


def migrate() -> None:
    """`shop migrate` for the current shop. Mail, settings and transfers need its tables."""
    from shop.db.migrate import migrate_all

    runtime = current_runtime()
    migrate_all(runtime.database, runtime.failure_database, runtime.modules.migration_folders())
