"""The queue's measurements."""

import json
import random
import statistics
import subprocess
import sys
import time
from itertools import product

import psutil

import shop
from benchmarks import jobs
from benchmarks.harness import NAMES, bench_site, memory_until_exit, scratch_folder, seconds_for
from benchmarks.stopwatch import rate_of
from shop.brokers.claims import Outgoing
from shop.brokers.sql import table
from tests.support import releases
from tests.support.servers import BACKENDS, BROKERS, DATABASES, scratch_database, scratch_transport
from tests.support.site import ROOT

JOBS = 20_000
# For single sends, and for the peers that do hundreds a second. A shorter queue only helps them.
FEW_JOBS = 3000
PEERS = {
    "sqlite": {"messenger": FEW_JOBS, "huey": FEW_JOBS},
    "postgresql": {
        "messenger": FEW_JOBS,
        "procrastinate": FEW_JOBS,
        "pgqueuer": JOBS,
        "pgqueuer-100": JOBS,
    },
    "mysql": {"messenger": FEW_JOBS},
    "redis": {"dramatiq": JOBS},
    "rabbitmq": {"dramatiq": JOBS},
}


def numbers(count):
    return ((number,) for number in range(count))


def drain_rate(site, count=JOBS, **settings):
    site.worker("--limit", str(count), BENCH_JOBS=str(count), **settings).finish()
    return float((site.folder / "rate").read_text())


def run_peer(peer, backend, count):
    with scratch_folder() as folder:
        place = (
            scratch_transport(backend) if backend in BROKERS else scratch_database(backend, folder)
        )
        with place as url:
            program = [sys.executable, "-m", "benchmarks.peers", peer]
            if peer == "messenger":
                program = ["php", "benchmarks/messenger.php"]
            return json.loads(subprocess.check_output([*program, url, str(count)], cwd=ROOT))


def speed(figures, rounds):
    for _ in rounds:
        for backend in BACKENDS:
            with bench_site(backend) as site:
                jobs.nothing.send(0)
                single = rate_of(FEW_JOBS, lambda: [jobs.nothing.send(n) for n in range(FEW_JOBS)])
                rest = JOBS - FEW_JOBS - 1
                many = rate_of(rest, lambda rest=rest: jobs.nothing.send_many(numbers(rest)))
                figures.add("sends", backend, "ours", value=single)
                figures.add("send_many", backend, value=many)
                figures.add("jobs", backend, "ours", value=drain_rate(site))
            for peer, count in PEERS[backend].items():
                for measure, rate in run_peer(peer, backend, count).items():
                    if rate:
                        figures.add(measure, backend, peer, value=rate)

    def against(backend, label, peer, target=None, on=None):
        ours, theirs = ("jobs", backend, "ours"), ("jobs", on or backend, peer)
        figures.row(f"Jobs/s, {NAMES[backend]}, against {label}", ours, theirs, target)

    for backend in DATABASES:
        against(backend, "Messenger", "messenger", None if backend == "sqlite" else 8)
        against(backend, "Dramatiq on Redis", "dramatiq", 2, on="redis")
    against("postgresql", "PgQueuer", "pgqueuer", 1)
    against("postgresql", "PgQueuer, `batch_size=100`", "pgqueuer-100")
    against("postgresql", "Procrastinate", "procrastinate")
    against("sqlite", "Huey with fsync", "huey", 1.3)
    for backend in BROKERS:
        against(backend, "Dramatiq there", "dramatiq", 0.7)
    for backend in DATABASES:
        theirs, name = ("sends", backend, "messenger"), NAMES[backend]
        figures.row(f"`send`/s, {name}, against Messenger", ("sends", backend, "ours"), theirs, 0.8)
        figures.row(f"`send_many`/s, {name}, against Messenger", ("send_many", backend), theirs, 5)


def first_release(figures, rounds):
    """Plain jobs must not pay for what was added since."""
    with scratch_folder() as folder:
        old = {"PYTHONPATH": str(releases.unpack(releases.FIRST, folder))}
        for _, backend, (name, code) in product(rounds, BACKENDS, [("now", {}), ("first", old)]):
            with bench_site(backend) as site:
                jobs.nothing.send_many(numbers(JOBS))
                figures.add(name, backend, value=drain_rate(site, **code))
    for backend in BACKENDS:
        label = f"Jobs/s, {NAMES[backend]}, against the first release"
        figures.row(label, ("now", backend), ("first", backend), 0.9)


def backlog(figures, rounds):
    """A million more rows: a third due behind the measured jobs, a third delayed, a third elsewhere."""
    third = 333_334
    for _ in rounds:
        for backend in DATABASES:
            with bench_site(backend) as site:
                jobs.nothing.send_many(numbers(JOBS))
                figures.add("short", backend, value=drain_rate(site))
                with site.runtime.database.write() as connection:
                    table.insert(connection, "elsewhere", [Outgoing("", b"{}" * 100)] * third)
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
            worker = psutil.Process(site.ready_worker().pid)
            time.sleep(1)
            figures.add("idle beside held keys", value=worker.cpu_percent(10))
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


def scaling(figures, rounds):
    cases = [(backend, workers) for backend in DATABASES for workers in (1, 2, 4)]
    for _ in rounds:
        for backend, workers in cases:
            with bench_site(backend) as site:
                for _ in range(workers):
                    site.ready_worker()
                count = jobs.nap.send_many(numbers(640 * workers))
                while len(runs := site.ledger()) < count:
                    time.sleep(1)
                seconds = max(run["at"] for run in runs) - min(run["began"] for run in runs)
                figures.add("naps", backend, workers, value=count / seconds)
                figures["ideal", workers] = [workers * 8 / 0.05]
    for backend, workers in cases:
        label = f"50 ms jobs/s, {NAMES[backend]}, {workers} worker(s), against the ideal"
        figures.row(label, ("naps", backend, workers), ("ideal", workers), 0.9)


def idle(figures, rounds):
    pauses = random.Random(1)
    for _ in rounds:
        for backend in BACKENDS:
            with bench_site(backend) as site:
                worker = psutil.Process(site.ready_worker().pid)
                time.sleep(1)
                figures.add("idle", backend, value=worker.cpu_percent(5))
                for _ in range(40):
                    jobs.report_wait.send(time.time())
                    time.sleep(pauses.uniform(0.1, 0.2))
                waits = [run["key"] * 1000 for run in site.wait_for(40)]
                figures.add("wait", backend, value=statistics.quantiles(waits, n=20)[-1])
    for backend in BACKENDS:
        figures.row(
            f"ms from `send` to start, 95th centile, {NAMES[backend]}", ("wait", backend), under=150
        )
        figures.row(f"% of a core when idle, {NAMES[backend]}", ("idle", backend), under=2)


def memory(figures, rounds):
    for _ in rounds:
        with bench_site("postgresql") as site:
            jobs.nothing.send_many(numbers(500_000))
            samples = memory_until_exit(site.worker("--until-empty"))
            figures.add("peak", value=max(samples))
            figures.add("early", value=samples[len(samples) // 5])
        for count in (0, 100_000):
            with bench_site("rabbitmq") as site:
                jobs.nothing.send_many(numbers(count), delay=86_400_000)
                figures.add(
                    "delayed", count, value=max(memory_until_exit(site.worker("--time-limit", "3")))
                )
    figures.row("Worker's peak MB over 500,000 jobs, PostgreSQL", ("peak",), under=100)
    figures.row("The same, against a fifth of the way in", ("peak",), ("early",), under=1.1)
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
