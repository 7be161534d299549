import signal

import pytest

from shop.brokers.claims import Claim
from shop.brokers.sql import adopting
from shop.jobs.delivery import Delivery
from shop.jobs.outcomes import SUCCESS, Failure, Outcome
from shop.worker.settling import settle
from tests.support.jobs import work
from tests.support.proxy import Proxy
from tests.support.site import wait_until

WAITS_BEFORE_A_STEP = """
from shop.worker.broker_source import BrokerSource

has_started = []

@shop.actor(actor_name="host.job")
def job():
    if os.getenv("STEP"):
        has_started.append(True)
        wait_for_file("go-on")
        raise shop.UnrecoverableError
    note("end", "rival")

if name := os.getenv("STEP"):
    step = getattr(BrokerSource, name)

    def wait_once(source):
        if source._held and not Path("waiting").exists():
            while not has_started:
                time.sleep(0.01)
            Path("waiting").touch()
            wait_for_file("go-on")
        step(source)

    setattr(BrokerSource, name, wait_once)
"""


@pytest.mark.parametrize("step", ["_acknowledge", "_move_to_table", "_take"])
def test_a_worker_that_thaws_does_not_bring_back_a_job_that_another_has_done(broker_site, step):
    site = broker_site
    site.declare(WAITS_BEFORE_A_STEP)
    site.send("host.job")
    frozen = site.worker(STEP=step)
    wait_until((site.folder / "waiting").exists)
    site.freeze(frozen)
    rival = site.worker()
    site.wait_for(1, "end")
    rival.stop()

    frozen.send_signal(signal.SIGCONT)
    site.file("go-on", "")

    assert "lost its lease" in frozen.stop()
    site.drain()
    assert site.failed() == [] and site.keys("end") == ["rival"]


@pytest.mark.parametrize(
    "outcome",
    [SUCCESS, Outcome("failed", failure=Failure("async", "a", "a", "No."))],
    ids=["done", "failed"],
)
def test_a_job_that_has_ended_as_a_row_is_not_taken_in_again(sql_site, outcome):
    database, queue = sql_site.runtime.database, sql_site.runtime.queues.named("async")
    first, again = (Claim(work.message("a").encode(), token, origin="a" * 32) for token in (1, 2))
    other, again.body = Claim(again.body, 3, origin=first.origin), first.body
    with database.write() as connection:
        first.row_id = adopting.adopt(connection, "async", first, queue.terms)
    settle(sql_site.runtime, database, [Delivery(first, queue, outcome=outcome)])

    with database.write() as connection:
        adopting.receive_orphan(connection, "async", again, queue.terms)
        assert adopting.adopt(connection, "async", again, queue.terms) == 0
        assert adopting.adopt(connection, "async", other, queue.terms)


def test_jobs_that_end_while_rabbitmq_is_out_of_reach_are_not_run_by_the_next_worker(make_site):
    site = make_site("rabbitmq", "postgresql")
    work.send_many((str(number), "wait", "go-on") for number in range(4))
    with Proxy(site.settings["MESSENGER_TRANSPORT_DSN"]) as proxy:
        first = site.worker(MESSENGER_TRANSPORT_DSN=proxy.url)
        site.wait_for(4)
        proxy.down()
        site.file("go-on", "")
        site.wait_for(4, "end")
        first.stop()
    site.drain()

    assert len(site.keys()) == 4
