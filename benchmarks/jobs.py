import os
import time
from datetime import timedelta
from pathlib import Path

import shop
from benchmarks.stopwatch import Stopwatch
from tests.support.jobs import note

_watch = Stopwatch(int(os.getenv("BENCH_JOBS", "0")))


@shop.actor
def nothing(number: int) -> None:
    if _watch.tick():
        Path("rate").write_text(str(_watch.rate))


@shop.actor(keep=timedelta(days=1))
def kept(number: int) -> int:
    nothing(number)
    return number


@shop.actor
def five_steps(number: int) -> None:
    job = shop.current_job()
    for step in range(5):
        job.checkpoint(step)
    nothing(number)


@shop.actor(in_order=["key"])
def ordered(key: int) -> None:
    nothing(key)


@shop.actor(per=["tenant"], concurrency=2)
def for_tenant(tenant: str, sent_at: float = 0) -> None:
    if sent_at:
        note("start", time.time() - sent_at)


@shop.actor
def nap(number: int) -> None:
    began = time.time()
    time.sleep(0.05)
    note("start", number, began=began)


@shop.actor(in_order=["number"])
def nap_in_order(number: int) -> None:
    nap(number)


@shop.actor
def report_wait(sent_at: float) -> None:
    note("start", time.time() - sent_at)


@shop.actor(rate_limit="500/second")
def paced(number: int) -> None:
    note("start", number)


@shop.actor(per=["tenant"])
def hold_its_key(tenant: int) -> None:
    raise shop.Snooze(3600, whole_key=True)


@shop.actor
def thumbnail(number: int) -> None:
    time.sleep(0.05)
