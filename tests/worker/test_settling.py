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
