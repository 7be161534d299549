import pytest

import shop
from shop.errors import DatabaseDown
from shop.jobs.retry_policy import RetryPolicy
from tests.support.proxy import Proxy
from tests.support.site import wait_until

LONG_JOB = """
import sqlalchemy as sa

@shop.actor(queue_name="async_heavy")
def reindex(other_database: str | None):
    job = shop.current_job()
    note("start", job.attempt)
    with sa.create_engine(other_database).begin() if other_database else shop.transaction() as rows:
        rows.execute(sa.text("SELECT 1"))
        note("waiting", "")
        wait_for_file("go-on")
        rows.execute(sa.text("SELECT 1"))
    note("end", "")
"""


@pytest.mark.parametrize("database", ["postgresql", "mysql"])
@pytest.mark.parametrize("is_ours", [True, False])
def test_only_an_outage_of_the_shop_database_spends_no_attempt(make_site, database, is_ours):
    site = make_site(database)
    site.declare(LONG_JOB)
    with Proxy(site.runtime.database.engine.url.render_as_string(False)) as proxy:
        site.send("host.reindex", None if is_ours else proxy.url, queue="async_heavy")
        site.worker(**{"DATABASE_URL": proxy.url} if is_ours else {})
        site.wait_for(1, "waiting")
        proxy.cut()
        site.file("go-on", "")
        wait_until(lambda: site.keys("end") or site.failed())

    assert (site.keys(), len(site.failed())) == (([1, 1], 0) if is_ours else ([1], 1))


def test_an_import_goes_on_after_an_outage(make_site):
    site = make_site("postgresql")
    site.file("watch-imports", "")
    shop.transfers.start_import("products", site.file("a.csv", "ref,title\nBOWL,Bowl\n"))
    with Proxy(site.settings["DATABASE_URL"]) as proxy:
        site.worker(DATABASE_URL=proxy.url)
        site.wait_for(1, "applied")
        proxy.cut()
        site.file("go-on", "")
        wait_until(lambda: site.failed() or shop.transfers.find_transfer(1).state == "done")

    assert site.failed() == [] and len(site.keys("applied")) == 2


def test_a_job_that_meets_an_outage_at_every_run_fails_in_the_end():
    waits = [RetryPolicy(()).seconds_after_an_outage(DatabaseDown(), s) for s in (0, 9000, 86400)]
    assert waits == [1, 300, None]
