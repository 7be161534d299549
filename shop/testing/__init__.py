"""The pytest plugin. It is on wherever shop-jobs is installed."""

from collections.abc import Generator, Iterator
from contextlib import nullcontext

import pytest

from shop.host.runtime import current_runtime, forget_shops
from shop.testing.patching import standing_in
from shop.testing.queue import FailedJob, Jobs
from shop.testing.stand_in import SentJob
from shop.testing.wrapping import watching_fixtures

__all__ = ["FailedJob", "Jobs", "SentJob", "jobs", "migrate"]


@pytest.fixture
def jobs() -> Iterator[Jobs]:
    """Takes the place of every queue for one test. Nothing runs until `jobs.drain()`."""
    queue = Jobs()
    try:
        with standing_in(queue._queue):
            yield queue
    finally:
        forget_shops()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    with watching_fixtures() if "jobs" in getattr(item, "fixturenames", ()) else nullcontext():
        return (yield)


def migrate() -> None:
    """`shop migrate` for the current shop. Mail, settings and transfers need its tables."""
    from shop.db.migrate import migrate_all

    runtime = current_runtime()
    migrate_all(runtime.database, runtime.failure_database, runtime.modules.migration_folders())
