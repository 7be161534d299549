"""The queue against itself: under strain, and at rest."""

import subprocess
import sys
import time
from itertools import product

import psutil

import shop
from benchmarks import jobs
from benchmarks.harness import (
    JOBS,
    NAMES,
    bench_site,
    drain_rate,
    memory_until_exit,
    numbers,
    seconds_for,
    share_of_a_core,
)
from shop.brokers.claims import Outgoing
from shop.brokers.sql import inserting
from tests.support.servers import BACKENDS, DATABASES
from tests.support.site import wait_until, with_children


def backlog(figures, rounds):
    """A million more rows: a third due behind the measured jobs, a third delayed, a third elsewhere."""
    third = 333_334
    for _ in rounds:
        for backend in DATABASES:
            with bench_site(backend) as site:
                jobs.nothing.send_many(numbers(JOBS))
                figures.add("short", backend, value=drain_rate(site))
                with site.runtime.database.write() as connection:
                    inserting.insert(connection, "elsewhere", [Outgoing("", b"{}" * 100)] * third)
                jobs.nothing.send_many(numbers(third), delay=86_400_000)
                jobs.nothing.send_many(numbers(third + JOBS))
                figures.add("long", backend, value=drain_rate(site))
    for backend in DATABASES:
        label = f"Jobs/s, {NAMES[backend]}, with 1,000,000 more rows, against without"
        figures.row(label, ("long", backend), ("short", backend), 0.8)


def old_transaction(figures, rounds):
    """200,000 jobs pass while a snapshot is open, as during a dump. Then the measured ones."""
    for _, backend in product(rounds, ("postgresql", "mysql")):
        with bench_site(backend) as site:
            jobs.nothing.send_many(numbers(JOBS))
            figures.add("no snapshot", backend, value=drain_rate(site))
            with site.runtime.database.snapshot() as held:
                held.exec_driver_sql("SELECT count(*) FROM shop_jobs")
                jobs.nothing.send_many(numbers(200_000))
                site.worker("--limit", "200000").wait()
                jobs.nothing.send_many(numbers(JOBS))
                figures.add("snapshot", backend, value=drain_rate(site))
    for backend in ("postgresql", "mysql"):
        label = f"Jobs/s, {NAMES[backend]}, under an old transaction, against without"
        figures.row(label, ("snapshot", backend), ("no snapshot", backend), 0.34)


def keys_and_batches(figures, rounds):
    for _ in rounds:
        with bench_site("postgresql") as site:
            jobs.nothing.send_many(numbers(JOBS))
            figures.add("plain", value=drain_rate(site))
            jobs.ordered.send_many((number % 2000,) for number in range(JOBS))
            figures.add("ordered", value=drain_rate(site))
            with shop.batch():
                jobs.nothing.send_many(numbers(JOBS))
            figures.add("batch", value=drain_rate(site))
        with bench_site("postgresql") as site:
            jobs.ordered.send_many(numbers(100_000), delay=86_400_000)
            jobs.ordered.send_many(numbers(100_000))
            site.drain()
            jobs.nothing.send_many(numbers(JOBS))
            figures.add("beside held keys", value=drain_rate(site))
            worker = with_children(site.ready_worker())
            time.sleep(1)
            figures.add("idle beside held keys", value=share_of_a_core(worker))
            jobs.for_tenant.send_many([("big",)] * 100_000)
            for count in range(1, 6):
                jobs.for_tenant.send("small", time.time())
                waits = [run["key"] for run in site.wait_for(count)]
            figures.add("small tenant", value=max(waits))
    for label, name, target in (
        ("20,000 jobs over 2,000 keys", "ordered", 0.3),
        ("a batch of 20,000", "batch", 0.6),
        ("beside 100,000 held keys", "beside held keys", 0.8),
    ):
        figures.row(f"Jobs/s, PostgreSQL, {label}, against plain", (name,), ("plain",), target)
    figures.row(
        "% of a core when idle, beside 100,000 held keys", ("idle beside held keys",), under=2
    )
    figures.row(
        "Seconds that a tenant waits behind another's 100,000 jobs", ("small tenant",), under=1
    )


def idle(figures, rounds):
    for _, backend in product(rounds, BACKENDS):
        with bench_site(backend) as site:
            worker = with_children(site.ready_worker())
            time.sleep(1)
            figures.add("idle", backend, value=share_of_a_core(worker))
    for backend in BACKENDS:
        figures.row(f"% of a core when idle, {NAMES[backend]}", ("idle", backend), under=1.5)


def memory(figures, rounds):
    for _ in rounds:
        with bench_site("postgresql") as site:
            jobs.nothing.send_many(numbers(500_000))
            samples = memory_until_exit(site.worker("--until-empty"))
            figures.add("peak", value=max(samples))
            figures.add("early", value=samples[len(samples) // 5])
            parent = site.worker("--processes", "2")
            wait_until(lambda: parent.log.count("Worker started") == 2)  # noqa: B023
            figures.add("parent", value=psutil.Process(parent.pid).memory_info().rss / 2**20)
        for count in (0, 100_000):
            with bench_site("rabbitmq") as site:
                jobs.nothing.send_many(numbers(count), delay=86_400_000)
                figures.add(
                    "delayed", count, value=max(memory_until_exit(site.worker("--time-limit", "3")))
                )
    figures.row("Worker's peak MB over 500,000 jobs, PostgreSQL", ("peak",), under=100)
    figures.row("The same, against a fifth of the way in", ("peak",), ("early",), under=1.1)
    figures.row("MB of the parent", ("parent",), under=20)
    figures.row(
        "Worker's MB, RabbitMQ, 100,000 delayed jobs against none",
        ("delayed", 100_000),
        ("delayed", 0),
        under=1.1,
    )


def rate_limit(figures, rounds):
    figures["allowed",] = [500]
    for _ in rounds:
        with bench_site("postgresql") as site:
            jobs.paced.send_many(numbers(10_000))
            for worker in [site.worker("--until-empty") for _ in range(2)]:
                worker.finish()
            times = sorted(run["at"] for run in site.ledger())
            figures.add("paced", value=(len(times) - 500) / (times[-1] - times[499]))
    figures.row("10,000 held-back jobs/s, against the allowed rate", ("paced",), ("allowed",), 0.9)


def cold_start(figures, rounds):
    commands = {
        "stats": ["-m", "shop", "stats"],
        "imports": ["-c", "import flask, sqlalchemy.orm, dramatiq"],
    }
    with bench_site("sqlite") as site:
        for _ in rounds:
            for name, arguments in [*commands.items()] * 3:
                run = [sys.executable, *arguments]
                environment = site.environment(SHOP_MODULES="shop.catalog")
                seconds = seconds_for(lambda: subprocess.check_output(run, env=environment))  # noqa: B023
                figures.add("start", name, value=seconds)
    figures.row(
        "Seconds for `shop stats`, against importing its libraries",
        ("start", "stats"),
        ("start", "imports"),
        under=2,
    )
