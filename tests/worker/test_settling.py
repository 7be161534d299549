from shop.brokers.claims import Line
from shop.brokers.sql import claiming
from shop.jobs.delivery import Delivery
from shop.jobs.outcomes import SUCCESS
from shop.worker.settling import settle
from tests.support.jobs import work


def test_a_worker_that_lost_a_job_cannot_fail_it(sql_site):
    site = sql_site
    site.declare("""
        @shop.actor
        def refuse_later():
            note("start", "")
            wait_for_file("go-on")
            raise shop.UnrecoverableError
    """)
    site.send("host.refuse_later")
    worker = site.worker("--limit", "1")
    site.wait_for(1)
    site.sql("UPDATE shop_jobs SET token = 1, lease_until = lease_until + 600")
    site.file("go-on", "")

    assert "lost its lease" in worker.finish()
    assert site.failed() == [] and site.sql("SELECT token FROM shop_jobs") == [(1,)]


def test_a_batch_with_one_lost_job_settles_the_others_and_names_that_one(sql_site, caplog):
    lost = work.send("lost").message_id
    work.send("ours")
    queue, database = sql_site.runtime.queues.named("async"), sql_site.runtime.database
    with database.write() as connection:
        claims = claiming.claim_due(connection, "async", 2, queue.terms, Line())
    sql_site.sql("UPDATE shop_jobs SET token = 1 WHERE id = 1")

    settle(
        sql_site.runtime, database, [Delivery(claim, queue, outcome=SUCCESS) for claim in claims]
    )

    assert sql_site.sql("SELECT id FROM shop_jobs") == [(1,)]
    assert [lost in message for message in caplog.messages] == [True]
