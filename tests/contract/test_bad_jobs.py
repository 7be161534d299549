import json

from tests.support.jobs import SECRET, work
from tests.support.site import wait_until


def message(**changes):
    fields = {"queue_name": "async", "actor_name": "tests.work", "args": ["injected"], "kwargs": {}}
    return fields | {"options": {}, "message_id": SECRET, "message_timestamp": 0} | changes


def test_what_cannot_be_read_fails_and_holds_up_nothing(site):
    bodies = {
        "not JSON": SECRET.encode(),
        "not UTF-8": b"\xff\xfe\x00",
        "shape of a job": [SECRET],
        "options are not an object": message(options=None),
        "unknown to this release": message(actor_name="os.system", args=[SECRET]),
        "no longer fit": message(args=[{"email": SECRET}]),
        "another queue": message(queue_name="async_heavy"),
        "levels deep": b"[" * 100_000,
    }
    for body in bodies.values():
        site.inject(body)
    work.send("good")

    log = site.drain("-v")

    assert site.keys() == ["good"] and SECRET not in log
    failed = site.failed()
    assert all(
        job["reason"].startswith("Unreadable job: ") and not job["replayable"] for job in failed
    )
    assert [sum(reason in job["reason"] for job in failed) for reason in bodies] == [1] * len(
        bodies
    )
    assert "os.system" in [job["actor"] for job in failed]
    assert b"\xff\xfe\x00" in [
        bytes(body) for (body,) in site.sql("SELECT body FROM shop_failed_jobs")
    ]


def test_options_in_a_message_change_nothing(site):
    options = {"max_retries": None, "throws": "x", "eta": 9e12, "retries": -99, "time_limit": 1}
    site.inject(message(args=["fine"], options=options))
    site.inject(message(args=["failing", "fail"], options=options))

    worker = site.worker()
    wait_until(site.failed)
    worker.stop()

    assert sorted(site.keys()) == ["failing"] * 4 + ["fine"]


def test_no_failure_stops_the_worker_or_leaks_into_its_log(site):
    for how in ("fail", "refuse", "garbage", "exit"):
        work.send(SECRET, how)
    worker = site.worker("-v", "--threads", "1")
    wait_until(lambda: len(site.failed()) == 4)
    work.send("after")
    site.wait_for(1, "end")
    log = worker.stop()

    assert SECRET not in log and "Traceback" not in log
    assert "tests.work" in log and "ValueError at " in log and "jobs.py:" in log
    assert max(len(job["reason"]) for job in site.failed()) == 2000
    assert SECRET not in json.dumps([job["reason"] for job in site.failed()])


def test_a_message_near_the_size_limit_runs_fails_and_is_replayed(site):
    # Reading it holds Python's lock, on a busy machine for longer than the tests' short lease.
    dsn = site.settings["MESSENGER_TRANSPORT_DSN"].partition("?")[0]
    site.configure(MESSENGER_TRANSPORT_DSN=dsn)
    work.send("large", "refuse", "'\\" * 4_900_000)
    site.drain()
    site.file("mended", "")
    site.shop("failed", "replay", "--all", "--force")
    site.drain()

    assert site.keys() == ["large"] * 2 and site.failed() == []
