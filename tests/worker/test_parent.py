import signal
import sys
import time

import psutil

from shop.worker.process import parent
from shop.worker.process.parent import Backoff
from tests.support.jobs import work
from tests.support.site import Process, wait_until


def test_a_successor_serves_while_a_long_job_keeps_its_worker(site):
    work.send("long", "wait", "go-on")
    parent = site.worker("--processes", "1", "--memory-limit", "1M")
    (long,) = site.wait_for(1)
    work.send("trips the limit")
    wait_until(lambda: "Waiting for job" in parent.log)
    work.send("next")
    assert site.wait_for(2, "end")[1]["process"] not in (long["process"], parent.pid)

    parent.terminate()
    site.file("go-on", "")
    parent.finish()
    assert site.keys("end") == ["trips the limit", "next", "long"]


def test_a_successor_follows_the_link_to_the_new_release_and_reads_its_settings(site):
    for release in ("one", "two"):
        site.file(f"{release}/.env.local", f"SHOP_RELEASE={release}")
        command = f"#!{sys.executable}\nprint('{release} runs', flush=True)\nimport shop.cli\nshop.cli.main()"
        site.file(f"{release}/bin/shop", command).chmod(0o755)
    current = site.folder / "current"
    current.symlink_to("one")
    typed = [str(current / "bin/shop"), "consume", "--processes", "1"]
    site.processes.append(parent := Process(typed, current, site.environment(PWD=str(current))))
    log = (site.folder / "one" / parent._log.name).read_text
    releases = lambda: [each["release"] for each in site.json("stats", "--workers")["workers"]]  # noqa: E731
    wait_until(lambda: releases() == ["one"])

    current.unlink()
    current.symlink_to("two")
    site.shop("stop-workers")
    wait_until(lambda: releases() == ["two"])
    assert "two runs" in log()


def test_workers_that_crash_are_replaced_and_none_outlives_a_killed_parent(site):
    parent = site.worker("--processes", "2")
    wait_until(lambda: site.stats()["workers"] == 2)
    psutil.Process(parent.pid).children()[0].kill()
    wait_until(lambda: parent.log.count("Worker started") == 3)
    assert "The next starts in" in parent.log

    work.send("endless", "spin")
    site.wait_for(1)
    workers = psutil.Process(parent.pid).children()
    parent.send_signal(signal.SIGKILL)
    wait_until(lambda: parent.log.count("Stopped: its parent process is gone") == 2)
    wait_until(lambda: not any(map(is_alive, workers)))
    assert site.sql("SELECT state, deaths FROM shop_jobs") == [(0, 0)]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_with_until_empty_no_successor_starts(site):
    work.send("a")
    assert site.drain("--processes", "2").count("Worker started") == 2 and site.keys() == ["a"]


def test_a_wrong_call_ends_the_parent(site):
    assert "Did you mean" in site.worker("asnyc", "--processes", "1").finish(2)


def test_the_wait_after_a_crash_doubles_until_a_worker_has_lasted():
    backoff = Backoff()
    assert [backoff.after(1) for _ in range(8)] == [0.5, 1, 2, 4, 8, 16, 30, 30]
    assert backoff.after(3600) == 0.5


def test_a_job_that_exits_with_the_code_of_a_wrong_call_is_only_a_crash(site):
    site.declare("@shop.actor\ndef leave(): os._exit(2)")
    site.send("host.leave")
    parent = site.worker("--processes", "1")
    wait_until(lambda: "The next starts in" in parent.log)


def test_a_worker_that_cannot_start_exits_though_the_shops_code_has_a_thread(site):
    site.declare("import threading; threading.Thread(target=wait_for_file, args=['no']).start()")
    site.python("-m", "shop", "consume", DATABASE_URL="sqlite:///absent.db").finish(1)


def plain_command(site, *arguments, **settings):
    """As a user types it, and so under its parent."""
    return site.python("-m", "shop", "consume", *arguments, **settings)


def test_with_no_flag_a_successor_serves_beside_a_long_job_and_the_command_then_ends(site):
    work.send("long", "wait", "go-on")
    command = plain_command(site)
    (long,) = site.wait_for(1)
    site.shop("stop-workers")
    wait_until(lambda: "Waiting for job" in command.log)
    work.send("next")
    assert site.wait_for(1, "end")[0]["process"] != long["process"]
    site.file("go-on", "")
    assert command.finish().count("Worker started") == 2 and site.keys("end") == ["next", "long"]


def test_with_no_flag_a_successor_with_a_long_job_has_a_successor_too_but_only_once(site):
    work.send("first", "wait", "end-first")
    command = plain_command(site)
    site.wait_for(1)
    site.shop("stop-workers")
    wait_until(lambda: "Waiting for job" in command.log)
    work.send("second", "wait", "end-second")
    site.wait_for(2)
    wait_until(lambda: time.time() > site.ledger()[1]["at"] + 1.5)
    site.file("end-first", "")
    wait_until(lambda: not psutil.pid_exists(site.ledger()[0]["process"]))
    site.shop("stop-workers")
    wait_until(lambda: command.log.count("Waiting for job") > 1)
    work.send("third")
    site.wait_for(2, "end")
    work.send("fourth", "wait", "end-fourth")
    site.wait_for(4)
    site.file("end-second", "")
    wait_until(lambda: not psutil.pid_exists(site.ledger()[1]["process"]))
    site.shop("stop-workers")
    wait_until(lambda: command.log.count("Waiting for job") > 2)
    drained_at = time.monotonic()
    wait_until(lambda: time.monotonic() > drained_at + parent._LONG_DRAIN + 2)
    site.file("end-fourth", "")
    assert command.finish().count("Worker started") == 3
    assert site.keys("end") == ["first", "third", "second", "fourth"]


def test_with_no_flag_a_quick_stop_starts_no_successor(site):
    assert plain_command(site, "--time-limit", "0.1").finish().count("Worker started") == 1


def test_with_no_flag_a_worker_that_holds_pythons_lock_is_replaced(site):
    site.declare("""
        import re
        @shop.actor
        def hang():
            if not Path("hung").exists():
                Path("hung").touch()
                re.match(r"(a+)+$", "a" * 99 + "b")
            note("end", "")
    """)
    site.send("host.hang")
    command = plain_command(site)
    site.wait_for(1, "end")
    assert "has gone silent" in command.stop()


def test_good_jobs_get_through_a_crash_loop_which_the_doctor_names(site, web):
    for number in range(2):
        work.send_many([(f"killer {number}", "die"), (f"good {number}",)])
    site.configure(SHOP_ALERT_URLS=f"json://{web.address}")
    command = plain_command(site, "--threads", "1")
    wait_until(lambda: len(set(site.keys("end"))) == 2)
    wait_until(lambda: "keep crashing" in site.shop("doctor", code=None).output)
    # A worker may have the right to send just now, or have crashed with it.
    wait_until(lambda: site.shop("doctor", "--alert", code=None) and "crashing" in str(web.posts))
    assert "starts in 4" not in command.log
