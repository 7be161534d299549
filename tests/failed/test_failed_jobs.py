import pytest

from tests.support.jobs import SECRET, other, work
from tests.support.proxy import Proxy
from tests.support.servers import scratch_database
from tests.support.site import wait_until


@pytest.fixture
def failing(site):
    work.send_many([("a", "refuse"), ("b", "refuse")])
    other.send("c", "refuse")
    site.drain("--threads", "1")
    return site


def test_only_show_with_an_id_and_vv_prints_the_private_details(failing):
    site = failing
    keys = [
        "id",
        "queue",
        "actor",
        "description",
        "reason",
        "attempts",
        "failed_at",
        "replayable",
        "job_id",
        "handled",
    ]
    assert [list(job) for job in site.failed()] == 3 * [keys]
    assert (
        SECRET
        not in site.shop("failed", "show", "-vv").output + site.shop("failed", "show", 1).output
    )
    assert SECRET in site.shop("failed", "show", 1, "-vv").stdout
    assert [job["id"] for job in site.json("failed", "show", "--queue", "async", "--max", 1)] == [2]
    assert "no failed job 9" in site.shop("failed", "show", 9, code=1).stderr


def test_replay_and_remove_ask_job_by_job(failing):
    site = failing
    assert "--force" in site.shop("failed", "remove", "--all", stdin="", code=1).stderr
    site.shop("failed", "retry", "--all", stdin="y\nn\nn\n")
    site.shop("failed", "remove", "--all", "--actor", "tests.other", stdin="y\n")

    assert [job["description"] for job in site.failed()] == ["Work on b"]
    assert site.stats()["waiting"] == 1
    assert "already" in site.shop("failed", "replay", 1, "--force", code=1).stderr


def test_a_failed_job_is_shown_replayed_and_removed_by_the_id_that_send_gave(sql_site):
    site = sql_site
    small, large = (work.send("a", "refuse", "x" * size).message_id for size in (1, 50_000))
    site.drain("--threads", "1")

    assert [(job["id"], job["job_id"]) for job in site.failed()] == [(2, large), (1, small)]
    assert site.json("failed", "show", large.upper())[0]["id"] == 2
    site.shop("failed", "replay", small, "--force")
    site.shop("failed", "remove", large, "--force")
    assert site.failed() == [] and site.stats()["waiting"] == 1
    assert "Not found" in site.shop("failed", "remove", large, "--force", code=1).stderr
    assert "neither" in site.shop("failed", "show", "twelve", code=2).stderr


def test_the_purge_takes_only_old_jobs(failing):
    failing.sql("UPDATE shop_failed_jobs SET failed_at = failed_at - 31 * 86400 WHERE id = 1")
    assert "1" in failing.shop("failed", "purge", "--dry-run").stdout and len(failing.failed()) == 3
    failing.shop("failed", "purge")
    assert [job["id"] for job in failing.failed()] == [3, 2]


def test_without_a_queue_a_replay_runs_at_once_and_stays_listed_if_it_fails(failing):
    site = failing
    site.configure(MESSENGER_TRANSPORT_DSN="")
    site.shop("failed", "replay", 1, "--force", code=1)
    assert len(site.failed()) == 3

    site.file("mended", "")
    site.shop("failed", "replay", 1, "--force")
    assert site.keys("end") == ["a"] and len(site.failed()) == 2


def test_failed_jobs_move_on_to_their_own_database_and_its_outage_holds_up_no_job(make_site):
    site = make_site("postgresql")
    with scratch_database("postgresql", site.folder) as url, Proxy(url) as proxy:
        site.configure(MESSENGER_FAILURE_TRANSPORT_DSN=url)
        site.shop("migrate")
        proxy.down()
        worker = site.worker("--threads", "1", MESSENGER_FAILURE_TRANSPORT_DSN=proxy.url)
        work.send_many([("a", "refuse"), ("sound",)])
        site.wait_for(1, "end")
        wait_until(lambda: "Moving failed jobs on failed" in worker.log)
        assert site.failed() == [] and site.json("stats")["failed"] == 1

        proxy.up()
        wait_until(lambda: site.sql("SELECT count(*) FROM shop_failed_jobs") == [(0,)])
        assert [job["description"] for job in site.failed()] == ["Work on a"]

        site.file("mended", "")
        site.shop("failed", "replay", "--all", "--force")
        site.wait_for(2, "end")
        assert site.keys() == ["a", "sound", "a"] and site.failed() == []


@pytest.mark.parametrize("database", ["postgresql", "mysql"])
def test_a_locked_failed_table_costs_no_running_job_its_lease(make_site, database):
    site = make_site(database)
    lock = {
        "postgresql": "LOCK TABLE shop_failed_jobs",
        "mysql": "LOCK TABLES shop_failed_jobs WRITE",
    }
    work.send("long", "wait", "go-on")
    site.ready_worker()
    site.wait_for(1)
    with site.runtime.database.connect() as connection:
        connection.exec_driver_sql(lock[database])
        work.send("doomed", "refuse")
        wait_until(lambda: "Waiting for" in site.processes[0].log)
        held = "SELECT count(*) FROM shop_jobs WHERE lease_until > :moment"
        assert site.sql(held, moment=site.runtime.database.clock()) == [(1,)]
        connection.invalidate()
    site.file("go-on", "")
    wait_until(site.failed)
    site.wait_for(1, "end")
    assert site.keys() == ["long", "doomed"]


def test_a_replay_follows_an_actor_whose_queue_is_gone(site):
    fields = {"queue_name": "gone", "actor_name": "tests.work", "args": ["moved"], "kwargs": {}}
    site.inject(fields | {"options": {}, "message_id": "1"})
    site.drain()
    site.sql("UPDATE shop_failed_jobs SET queue = 'gone'")

    site.shop("failed", "replay", 1, "--force")
    site.drain()
    assert site.keys() == ["moved"] and site.failed() == []
