import pytest

from tests.support import releases
from tests.support.servers import scratch_database


def unpacked(commit, tmp_path_factory):
    folder = releases.unpack(commit, tmp_path_factory.mktemp("release"))
    return folder or pytest.skip(f"git does not have the commit {commit}")


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    return unpacked(releases.FIRST, tmp_path_factory)


@pytest.fixture(scope="session")
def second_release(tmp_path_factory):
    return unpacked(releases.SECOND, tmp_path_factory)


@pytest.fixture
def site(sql_site, mailbox):
    """With no tables yet."""
    with scratch_database(sql_site.backend, sql_site.folder) as unmigrated:
        sql_site.configure(
            DATABASE_URL=unmigrated,
            MAILER_DSN=f"smtp://{mailbox.address}",
            SHOP_MODULES="shop.catalog,tests.support.jobs",
        )
        yield sql_site
        for process in sql_site.processes:
            process.kill()
        sql_site.close_shop()
