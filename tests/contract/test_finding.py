from datetime import UTC, datetime, timedelta
from decimal import Decimal

import shop
from shop import find_job
from tests.support.jobs import SECRET, work
from tests.support.servers import BROKERS
from tests.support.site import wait_until
from tests.support.steered import answer, report_progress, total


def test_a_kept_job_is_found_in_each_state_and_keeps_its_attempts_and_result(site):
    job_id = total.send(7, SECRET, failures=1).message_id
    found = find_job(job_id)
    assert (found.state, found.description, found.attempts) == ("waiting", "Total of order 7", 0)

    site.drain(MESSENGER_RETRY_DELAYS="600")
    found = find_job(job_id)
    assert (found.state, found.attempts, found.reason) == ("delayed", 1, "The till is shut.")

    site.shop("jobs", "run-now", job_id, "--force")
    site.drain()
    found = find_job(job_id)
    assert (found.state, found.attempts, found.reason) == ("done", 2, None)
    assert found.result == {"sum": Decimal("9.90"), "lines": (1, 2)}
    shown = site.json("jobs", "show", job_id)
    assert [each["outcome"] for each in shown["history"]] == ["failed", "done"]
    assert SECRET not in str(shown) and SECRET in site.shop("jobs", "show", job_id, "-vv").stdout


def test_a_job_that_is_not_kept_is_found_while_it_is_in_sql_or_failed(site):
    site.configure(SHOP_KEEP_DAYS="0")
    plain, failing = (work.send("a", how).message_id for how in ("", "refuse"))
    listing = site.shop("jobs", "list")
    if site.backend in BROKERS:
        assert find_job(plain) is None and "2 job(s) of async" in listing.stderr
    else:
        assert find_job(plain).state == "waiting" and plain in listing.stdout

    site.drain()
    assert find_job(plain) is None
    assert (find_job(failing).state, find_job(failing).reason) == ("failed", "Refused.")
    site.shop("failed", "remove", failing, "--force")
    assert site.sql("SELECT count(*) FROM shop_job_records") == [(0,)]


def test_progress_is_seen_while_the_job_runs_and_stays_in_its_record(site):
    job_id = report_progress.send().message_id
    worker = site.worker()
    wait_until(lambda: find_job(job_id).progress == (3, 10))
    assert find_job(job_id).state == "running"
    site.file("go-on", "")
    worker.stop()
    assert (find_job(job_id).state, find_job(job_id).progress) == ("done", (3, 10))


def test_one_search_finds_a_job_in_every_state(sql_site):
    site = sql_site
    work.send("Crème brûlée, failed", "refuse")
    site.drain()
    site.configure(SHOP_KEEP_DAYS="1")
    shop.cancel_job(work.send("Crème brûlée, cancelled").message_id)
    work.send_many([("Crème brûlée, waiting",), ("Tarte, waiting",)])
    site.send(work.actor_name, "Crème brûlée, from another program")

    found = site.json("jobs", "list", "--search", "BRULEE creme work")
    assert sorted(job["state"] for job in found) == ["cancelled", "failed", "waiting", "waiting"]
    assert site.json("jobs", "list", "--search", "creme tarte") == []


def test_by_default_a_job_that_waited_in_sql_is_found_for_a_day_without_its_result(site):
    began = datetime.now(UTC) - timedelta(seconds=1)
    plain, adding = work.send("a", "sleep", 0.2).message_id, answer.send().message_id
    delayed = work.send_with_options(args=("b",), delay=1).message_id
    site.drain()

    assert (find_job(delayed).state, find_job(delayed).description) == ("done", "Work on b")
    if site.backend in BROKERS:
        assert find_job(plain) is None
        return
    found = find_job(plain)
    assert (found.state, found.attempts, found.description) == ("done", 1, "Work on a")
    assert began < found.sent_at <= found.started_at < found.ended_at - timedelta(seconds=0.1)
    assert (find_job(adding).state, find_job(adding).result) == ("done", None)
    kept = site.sql("SELECT expires_at - ended_at FROM shop_job_records")
    assert {round(seconds / 3600) for (seconds,) in kept} == {24}
