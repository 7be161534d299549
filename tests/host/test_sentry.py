import json
from importlib.metadata import version

import pytest

from tests.support.ledger import SECRET
from tests.support.site import wait_until

HOST = """
import json, sentry_sdk
from sqlalchemy import text

class ToFile(sentry_sdk.transport.Transport):
    def capture_envelope(self, envelope):
        for item in envelope.items:
            note(item.type, item.get_bytes().decode())

sentry_sdk.init("http://key@127.0.0.1/1", transport=ToFile, traces_sample_rate=1)

@shop.actor(retry_delays=[0, 0, 0])
def charge(address: str):
    job = shop.current_job()
    if job.cursor is None:
        job.checkpoint(1)
        raise shop.Snooze(0)
    if job.attempt == 1:
        raise shop.RetryLater(0)
    raise ConnectionError("The gateway is down.")

@shop.actor(retry_delays=[])
def look_up(address: str):
    with shop.transaction() as session:
        session.execute(text("SELECT :address"), {"address": address})
    raise KeyError
"""


def test_each_failed_attempt_is_one_event_without_arguments(site):
    site.declare(HOST)
    job_id = site.send("host.charge", SECRET)
    site.send("host.look_up", SECRET)
    site.send("host.gone", SECRET)
    worker = site.python("-m", "shop", "consume")
    wait_until(lambda: len(site.failed()) == 3)
    worker.stop()

    events = [json.loads(each) for each in site.keys("event")]
    charges = [each for each in events if each.get("tags", {}).get("job_id") == job_id]
    assert [each["tags"]["attempt"] for each in charges] == ["2", "3", "4"] and len(events) == 5
    (exception,) = charges[0]["exception"]["values"]
    assert exception["type"] == "ConnectionError" and charges[0]["tags"]["actor"] == "host.charge"
    assert exception["stacktrace"]["frames"][-1]["function"] == "charge"
    assert SECRET not in str(events)


def test_a_thread_that_a_job_starts_is_reported_without_its_text(site):
    site.declare(
        HOST
        + """
import threading

@shop.actor
def spawn(address: str):
    (thread := threading.Thread(target=lambda text: int(text), args=[address])).start()
    thread.join()
"""
    )
    site.send("host.spawn", SECRET)
    site.drain()
    assert "ValueError" in (events := str(site.keys("event"))) and SECRET not in events


def test_polling_makes_no_spans(site):
    site.declare(HOST + "@shop.actor\ndef nothing(): pass")
    site.send("host.nothing")
    site.python("-m", "shop", "consume", "--time-limit", "2").finish()
    assert site.keys("span") + site.keys("transaction") == []


@pytest.mark.parametrize("is_allowed", [False, True])
def test_an_exceptions_text_needs_the_hosts_leave_and_a_token_never_goes(site, web, is_allowed):
    choice = f"send_default_pii={is_allowed}, " * version("sentry-sdk").startswith("2.")
    site.declare(
        HOST.replace("transport=", f"{choice}transport=")
        + "@shop.actor(retry_delays=[])\ndef quote(text: str): raise ValueError(text)",
        SHOP_CHANNEL_OPS=f"json://{web.address}/the-token",
        MESSENGER_RETRY_DELAYS="0",
        SHOP_LOG_EXCEPTIONS="full" if is_allowed else "",
    )
    web.answers += [500, 500]
    site.send("host.quote", SECRET), site.send("shop.notify.deliver", "ops", "Hello")
    worker = site.worker()
    wait_until(lambda: len(site.failed()) == 2)
    worker.stop()
    sent = (site.folder / "ledger").read_text()
    assert (SECRET in sent) == is_allowed and "NotDelivered" in sent and "the-token" not in sent
