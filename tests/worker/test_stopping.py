import pytest

from shop.transfers import find_transfer
from tests.support.jobs import work
from tests.support.site import wait_until

ROW = "SELECT state, attempts, deaths, cuts FROM shop_jobs"


def test_a_draining_worker_says_what_it_waits_for_and_no_longer_counts_as_serving(site):
    job_id = work.send("long", "wait", "go-on").message_id
    worker = site.ready_worker("--stop-timeout", "0", "--memory-limit", "1M")
    site.wait_for(1)
    work.send("trips the limit")
    wait_until(lambda: f"Waiting for job {job_id}" in worker.log)
    wait_until(
        lambda: [each["queues"] for each in site.json("stats", "--workers")["workers"]] == [""]
    )
    assert site.stats()["workers"] == 0

    site.file("go-on", "")
    assert "cut short" not in worker.finish() and "long" in site.keys("end")


def test_a_job_that_the_stop_timeout_cuts_is_not_blamed_and_fails_at_the_third_cut(any_site):
    site = any_site
    work.send("endless", "spin")
    for cuts in (1, 2, 3):
        worker = site.worker("--stop-timeout", "0.1")
        site.wait_for(cuts)
        worker.stop()
        assert site.sql(ROW) == ([(0, 0, 0, cuts)] if cuts < 3 else [])
    (failed,) = site.failed()
    assert "--stop-timeout" in failed["reason"] and failed["description"] == "Work on endless"


@pytest.mark.parametrize("crashes", [0, 2])
def test_stop_workers_cuts_a_blocked_job_too_and_a_suspect(site, crashes):
    work.send("blocked", "block")
    site.sql("UPDATE shop_jobs SET deaths = :crashes", crashes=crashes)
    # A forked one would wait for the blocked thread, as it does not own its process.
    worker = site.python("-m", "shop", "consume", "--stop-timeout", "0.1", "--limit", "9")
    site.wait_for(1)
    site.shop("stop-workers")
    worker.finish()
    assert site.sql(ROW) == [(0, 0, crashes, 1)]


def test_an_import_that_is_cut_starts_again(site):
    site.file("watch-imports", "")
    site.shop("import", "products", site.file("a.csv", "ref,title\nA,Mug\n"), "--background")
    worker = site.worker("async_heavy", "--stop-timeout", "0")
    site.wait_for(1, "applied")
    worker.stop()
    site.file("go-on", "")
    site.drain()
    assert find_transfer(1).state == "done" and site.failed() == []


def test_a_thread_that_a_job_left_behind_does_not_keep_the_process(site):
    site.declare("""
        import threading

        @shop.actor
        def leave_one():
            threading.Thread(target=wait_for_file, args=["never"], daemon=False).start()
    """)
    site.send("host.leave_one")
    assert "Stopped" in site.python("-m", "shop", "consume", "--limit", "1").finish()


def test_a_restart_from_before_the_clock_was_put_back_stops_no_new_worker(site):
    site.shop("stop-workers")
    site.sql("UPDATE shop_switches SET since = since + 3600")
    work.send("a")
    worker = site.worker()
    site.wait_for(1, "end")
    site.shop("stop-workers")
    assert "a restart was requested" in worker.finish()


@pytest.mark.parametrize(("ending", "code"), [("sys.exit(3)", 3), ("return", 0), ("1 / 0", 1)])
def test_a_child_that_a_job_forks_ends_with_the_actor(site, ending, code):
    site.declare(f"""
        import sys

        @shop.actor
        def render():
            if (child := os.fork()) == 0:
                {ending}
            note("end", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """)
    site.send("host.render")
    site.drain()
    assert site.keys("end") == [code]
