"""A shop that the first release stored."""

import pytest

from shop.health.statistics import recent_activity
from shop.mail import find_mailing
from shop.transfers import find_transfer
from tests.actors.transfers.helpers import stocks
from tests.support.site import wait_until

LEAVE_WORK_BEHIND = """
import shop
from tests.support.jobs import unique, work
work.send("waiting")
work.send_with_options(args=("delayed",), delay=86_400_000)
unique.send_many([("unique",), ("unique",)])
shop.mail.start_mailing(["a@example.com", "b@example.com"], subject="News", text="Hello")
shop.transfers.start_import("products", "products.csv")
"""


@pytest.fixture
def old(site, first_release):
    def start(*arguments):
        return site.python_without_shop(*arguments, PYTHONPATH=str(first_release))

    assert str(first_release) in start("-c", "import shop; print(shop.__file__)").finish()
    start("-m", "shop", "migrate").finish()
    return start


def send(*arguments):
    return "-c", f"from tests.support.jobs import work; print(work.send{arguments}.message_id)"


def test_what_the_first_release_stored_migrates_and_runs(site, old, mailbox):
    job_id = old(*send("failed", "refuse")).finish().strip()
    old("-m", "shop", "consume", "--until-empty").finish()
    old(*send("held", "wait", "go-on")).finish()
    holder = old("-m", "shop", "consume")
    site.wait_for(2)
    holder.kill()
    holder.wait()
    site.file("products.csv", "ref,title,stock\nBOWL,Glazed bowl,3\n")
    old("-c", LEAVE_WORK_BEHIND).finish()

    site.shop("migrate")
    assert [(job["id"], job["job_id"]) for job in site.failed()] == [(1, job_id)]
    assert site.sql("SELECT count(*) FROM shop_jobs WHERE job_id IS NULL OR actor IS NULL") == [
        (0,)
    ]
    assert [job["description"] for job in site.json("jobs", "list", "--state", "delayed")] == [
        "Work on delayed"
    ]
    with site.runtime.database.read() as connection:
        assert sum(failed for _, _, failed in recent_activity(connection, 24)) == 1
    site.file("go-on", "")
    site.file("mended", "")
    site.shop("failed", "replay", 1, "--force")
    worker = site.worker()
    wait_until(lambda: site.sql("SELECT count(*) FROM shop_jobs") == [(1,)])
    assert site.stats()["delayed"] == 1
    site.sql("UPDATE shop_jobs SET available_at = 0")
    site.wait_for(5, "end")
    worker.stop()

    assert sorted(site.keys("end")) == ["delayed", "failed", "held", "unique", "waiting"]
    assert find_mailing(1).sent == 2 and mailbox.recipients == ["a@example.com", "b@example.com"]
    assert find_transfer(1).state == "done" and stocks() == {"BOWL": 3}
    assert site.failed() == []
