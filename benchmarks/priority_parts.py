"""What history, priorities and held keys cost."""

import time
from itertools import product

from benchmarks import jobs
from benchmarks.harness import (
    JOBS,
    NAMES,
    bench_site,
    drain_rate,
    numbers,
    seconds_for,
    share_of_a_core,
)
from shop.records.purge import purge_records
from tests.support.servers import DATABASES
from tests.support.site import with_children


def history(figures, rounds):
    for _, backend in product(rounds, DATABASES):
        with bench_site(backend) as site:
            for name, days in (("no history", "0"), ("history", "")):
                jobs.nothing.send_many(numbers(JOBS))
                figures.add(name, backend, value=drain_rate(site, SHOP_KEEP_DAYS=days))
            site.sql("UPDATE shop_job_records SET expires_at = 1")
            seconds = seconds_for(lambda: purge_records(site.runtime))
            assert site.sql("SELECT count(*) FROM shop_job_records") == [(0,)]
            figures.add("purged", backend, value=JOBS / seconds)
    figures["10,000,000 a day",] = [10_000_000 / 86400]
    for backend in DATABASES:
        label = f"Jobs/s, {NAMES[backend]}, with history, against without"
        figures.row(label, ("history", backend), ("no history", backend), 0.8)
        label = f"Records purged/s, {NAMES[backend]}, against 10,000,000 a day"
        figures.row(label, ("purged", backend), ("10,000,000 a day",), 1)


def priorities(figures, rounds):
    """On PostgreSQL. The million stay for all rounds."""
    with bench_site("postgresql") as site:
        for name in ("alone", "above a million"):
            for _ in rounds:
                jobs.nothing.send_many(numbers(JOBS))
                figures.add(name, value=drain_rate(site))
            if name == "alone":
                jobs.nothing.send_many(numbers(500_000), priority="low")
                jobs.nothing.send_many(numbers(500_000), priority="high", delay=86_400_000)
    label = "Jobs/s, with 500,000 low jobs and 500,000 delayed high ones, against without"
    figures.row(label, ("above a million",), ("alone",), 0.8)

    for backend in ("postgresql", "redis"):
        with bench_site(backend) as site:
            jobs.thumbnail.send_many(numbers(100_000))
            site.ready_worker()
            for count in range(1, 21):
                jobs.report_wait.send_with_options(args=(time.time(),), priority="high")
                waits = [run["key"] for run in site.wait_for(count)]
            figures.add("high", backend, value=max(waits))
        label = f"Longest of 20 waits of a high job behind 100,000, seconds, {NAMES[backend]}"
        figures.row(label, ("high", backend), under=1)


def held_keys(figures, rounds):
    for _, count in product(rounds, (0, 1000)):
        with bench_site("postgresql") as site:
            for _ in range(3):
                jobs.hold_its_key.send_many(numbers(count))
                site.drain()
            worker = with_children(site.ready_worker())
            time.sleep(1)
            figures.add("held", count, value=share_of_a_core(worker))
    label = "% of a core when idle, with 1,000 held keys, against none"
    figures.row(label, ("held", 1000), ("held", 0), under=1.5)
