from tests.support.site import wait_until

NEW_RELEASE = """
    @shop.actor(retry_delays=[])
    def brand_new(key: str):
        note("start", key)
        assert key != "broken"
"""


def test_a_job_that_an_older_worker_could_not_read_goes_back_by_itself(any_site):
    site = any_site
    site.send("host.brand_new", "before")
    site.drain()
    assert len(site.failed()) == 1

    site.declare(NEW_RELEASE)
    site.drain()
    assert site.keys() == ["before"] and site.failed() == []


def test_a_running_worker_sends_back_what_an_older_one_fails_later(site):
    site.declare(NEW_RELEASE)
    site.send("host.brand_new", "later")
    site.drain(SHOP_MODULES="tests.support.jobs")
    site.sql("UPDATE shop_failed_jobs SET attempts = 2")
    site.ready_worker()
    # As if it had failed only now.
    site.sql("UPDATE shop_failed_jobs SET attempts = 1")
    wait_until(lambda: site.keys() == ["later"])


def test_one_that_has_run_or_first_failed_long_ago_stays_failed(site):
    for key in ("old", "ran", "bounced"):
        site.send("host.brand_new", key)
    site.drain("--threads", "1")
    site.sql("UPDATE shop_failed_jobs SET failed_at = failed_at - 901 WHERE id = 1")
    site.sql("UPDATE shop_failed_jobs SET attempts = 2 WHERE id = 2")
    site.sql("UPDATE shop_failed_jobs SET origin = 'replay-since1000-a' WHERE id = 3")

    site.declare(NEW_RELEASE)
    site.send("host.brand_new", "broken")
    site.drain()
    site.drain()
    assert site.keys() == ["broken"] and len(site.failed()) == 4
