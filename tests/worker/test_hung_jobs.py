"""Jobs that hang, under default settings. Only the waits are shortened."""

import pytest

from tests.support.site import wait_until

SHORTENED = """
import asyncio, math, socket
from datetime import timedelta
from shop.host import time_limits
from shop.worker import spare_threads, stopping, threads

time_limits.DEFAULT_LIMIT = float(os.getenv("DEFAULT_LIMIT", 1800))
threads.grace_after = lambda _: 2
spare_threads.FILLED_FOR = stopping.WAIT_BESIDE_A_BLOCKED_JOB = 0.5

def block():
    ours, _theirs = socket.socketpair()
    ours.recv(1)

def spin(seconds=math.inf, each_turn=lambda: None):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        time.sleep(0.01)
        each_turn()
    note("end", shop.current_job().actor)
"""


def test_only_a_job_with_no_limit_and_no_progress_meets_the_default_limit(site):
    site.declare(
        SHORTENED
        + """
@shop.actor(retry_delays=[])
def silent(): spin()

@shop.actor(retry_delays=[])
async def sleeping(): await asyncio.sleep(9999)

@shop.actor
def busy(): spin(3, lambda: shop.current_job().progress(1))

@shop.actor(time_limit=math.inf)
def unlimited(): spin(3)

@shop.actor(queue_name="async_heavy")
def heavy(): spin(3)
"""
    )
    for name in ("silent", "sleeping", "busy", "unlimited"):
        site.send(f"host.{name}")
    site.send("host.heavy", queue="async_heavy")
    site.drain(DEFAULT_LIMIT="1.5")
    assert sorted(site.keys("end")) == ["host.busy", "host.heavy", "host.unlimited"]
    assert ["give its actor a time_limit" in each["reason"] for each in site.failed()] == [True] * 2


@pytest.mark.parametrize(("how", "code"), [("spin", 0), ("block", 1)])
def test_a_task_has_the_default_limit_too(site, how, code):
    site.declare(
        SHORTENED
        + f"""
from shop.schedule import scheduler
scheduler.grace_after = lambda _: 2
shop.recurring(every=timedelta(seconds=1), name="hang")(lambda: {how}())
"""
    )
    worker = site.worker("scheduler", DEFAULT_LIMIT="0.2")
    if code:
        assert "the task hang stayed blocked" in worker.finish(code)
    else:
        wait_until(lambda: "time_limit" in str(site.sql("SELECT reason FROM shop_tasks")))


def test_a_blocked_job_is_ended_though_another_waits_for_it(site):
    site.declare(
        SHORTENED
        + """
@shop.actor(time_limit=timedelta(seconds=0.2), retry_delays=[])
def holder(): block()

@shop.actor
def waiter(): block()
"""
    )
    site.send("host.waiter"), site.send("host.holder")
    site.worker().finish(1)
    assert [each["actor"] for each in site.failed()] == ["host.holder"]
    assert site.sql("SELECT state, attempts, deaths, cuts FROM shop_jobs") == [(0, 0, 0, 0)]


def test_an_async_job_that_blocks_the_loop_is_blamed_and_not_those_that_wait(site):
    site.declare(
        SHORTENED
        + """
@shop.actor(retry_delays=[])
async def culprit():
    note("start", "")
    block()

@shop.actor(time_limit=timedelta(seconds=0.2), retry_delays=[])
async def innocent(): ...
"""
    )
    site.send("host.culprit")
    worker = site.worker()
    site.wait_for(1)
    site.send("host.innocent")
    worker.finish(1)
    assert [each["actor"] for each in site.failed()] == ["host.culprit"]
    assert site.sql("SELECT actor, attempts FROM shop_jobs") == [("host.innocent", 0)]


def test_eight_hung_calls_and_their_backlog_do_not_stop_another_actor(any_site):
    site = any_site
    site.declare(
        SHORTENED
        + """
@shop.actor
def hung(number: int):
    note("start", number)
    wait_for_file("go-on")
    note("end", number)

hung_too = shop.actor(hung.fn, actor_name="host.hung_too")

@shop.actor
def order_mail(): note("mail", "")
"""
    )
    for number in range(20):
        site.send("host.hung" if number < 15 else "host.hung_too", number)
    site.send("host.order_mail")
    worker = site.worker()
    site.wait_for(1, "mail")
    assert len(site.keys()) == 8 + 2 and "filled all threads" in worker.log
    site.file("go-on", "")
    wait_until(lambda: sorted(site.keys("end")) == list(range(20)))
