from tests.support.site import wait_until

PLAIN_DRAMATIQ = """
import os, dramatiq, shop
from tests.support.jobs import behave
dramatiq.set_broker(shop.SqlBroker(os.environ["DATABASE_URL"]))
job = dramatiq.actor(behave, actor_name="job", max_retries=1, min_backoff=50, max_backoff=100)
if __name__ == "__main__":
    job.send("fine"), job.send("broken", "fail"), job.send_with_options(args=("late",), delay=300)
"""


def test_the_sql_broker_works_under_the_stock_dramatiq_command(sql_site):
    site = sql_site
    site.file("plain.py", PLAIN_DRAMATIQ)
    site.python_without_shop("-m", "plain").finish()
    worker = site.python("-m", "dramatiq", "plain", "--processes", "1", "--threads", "2")
    try:
        wait_until(lambda: site.sql("SELECT count(*) FROM shop_jobs") == [(0,)])
    finally:
        worker.stop()

    assert sorted(site.keys()) == ["broken", "broken", "fine", "late"]
    assert [job["attempts"] for job in site.failed()] == [2]


def test_a_suspect_is_tried_in_a_child_while_its_queue_goes_on(site):
    site.file("plain.py", PLAIN_DRAMATIQ)
    send = "from plain import job; job.send('slow', 'wait', 'go-on'); job.send('killer', 'die')"
    site.python_without_shop("-c", send).finish()
    site.sql("UPDATE shop_jobs SET deaths = 2")
    worker = site.python("-m", "dramatiq", "plain", "--processes", "1", "--threads", "1")
    try:
        wait_until(site.failed)
        site.python_without_shop("-c", "from plain import job; job.send('sound')").finish()
        site.wait_for(1, "end")
    finally:
        site.file("go-on", "")
        worker.stop()

    assert site.keys("end") == ["sound", "slow"]
    assert len({each["process"] for each in site.ledger()}) == 3
    assert ["killed its worker" in job["reason"] for job in site.failed()] == [True]
    assert site.sql("SELECT count(*) FROM shop_jobs") == [(0,)]


def test_a_large_messages_retry_fits_through_mariadbs_packets(make_site):
    site = make_site("mysql")
    site.file("plain.py", PLAIN_DRAMATIQ)
    site.python_without_shop(
        "-c", "from plain import job; job.send('large', 'exit', 'x' * 9 * 2**20)"
    ).finish()
    worker = site.python("-m", "dramatiq", "plain", "--processes", "1", "--threads", "1")
    try:
        wait_until(site.failed)
    finally:
        worker.stop()
    assert site.keys() == ["large", "large"]
