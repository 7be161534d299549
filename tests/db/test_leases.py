import pytest

from shop.db.leases import LeaseTerms
from shop.failed.store import lease_on
from tests.support.jobs import work


@pytest.fixture
def new_lease(sql_site):
    work.send("a", "refuse")
    sql_site.drain()
    return lambda: lease_on(sql_site.runtime.database, 1, LeaseTerms(1))


def test_a_holder_that_stalled_cannot_renew_or_release_its_successors_lease(sql_site, new_lease):
    stalled, successor = new_lease(), new_lease()
    assert stalled.acquire()
    sql_site.sql("UPDATE shop_failed_jobs SET replaying_until = 1")
    assert successor.acquire()

    assert not stalled.renew()
    with sql_site.runtime.database.write() as connection:
        assert not stalled.release(connection)
        assert successor.release(connection)
