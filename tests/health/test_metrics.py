from prometheus_client.parser import text_string_to_metric_families

from shop.purge import purge_everything_old
from tests.support.jobs import work
from tests.support.site import wait_until


def samples_of(site):
    text = site.shop("stats", "--format", "prometheus").stdout
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_each_actor_has_counts_and_histograms_that_outlast_a_purge(sql_site):
    site = sql_site
    work.send_many([("a",), ("b", "sleep", 0.3), ("c", "fail")])
    site.send("made.up")
    site.sql("UPDATE shop_jobs SET available_at = available_at - 700")
    worker = site.worker()
    wait_until(lambda: len(site.failed()) == 2)
    worker.stop()
    site.sql("UPDATE shop_actor_minutes SET minute = minute - 20000 WHERE minute > 0")
    purge_everything_old()

    seen = samples_of(site)
    counts = [seen["shop_jobs_total", "tests.work", each] for each in ("done", "retried", "failed")]
    assert counts == [2, 3, 1] and seen["shop_jobs_total", "unknown", "failed"] == 1
    assert seen["shop_job_run_seconds_count", "tests.work"] == 6
    assert seen["shop_job_run_seconds_sum", "tests.work"] >= 0.3
    waits = [seen["shop_job_wait_seconds_bucket", "tests.work", le] for le in ("600.0", "3600.0")]
    assert waits == [3, 6] and site.sql("SELECT COUNT(*) FROM shop_actor_minutes") == [(2,)]
