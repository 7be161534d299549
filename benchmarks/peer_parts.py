"""The queue beside its peers. One that is not installed is left out, and its rows say so."""

import json
import random
import shutil
import statistics
import subprocess
import sys
import time
from importlib.util import find_spec
from itertools import product

from benchmarks import jobs
from benchmarks.harness import JOBS, NAMES, bench_site, drain_rate, numbers, scratch_folder
from benchmarks.stopwatch import rate_of
from tests.support.servers import BACKENDS, BROKERS, DATABASES, scratch_database, scratch_transport
from tests.support.site import ROOT

# For single sends, and for the peers that do hundreds a second. A shorter queue only helps them.
FEW_JOBS = 3000
# Long enough for the fastest to reach their pace.
MANY_JOBS = 50_000
WAITS = 100
PEERS = {
    "sqlite": {"messenger": FEW_JOBS, "huey": FEW_JOBS},
    "postgresql": {
        "graphile": MANY_JOBS,
        "oban": JOBS,
        "pgqueuer-100": JOBS,
        "pgqueuer": JOBS,
        "messenger": FEW_JOBS,
        "procrastinate": FEW_JOBS,
    },
    "mysql": {"messenger": FEW_JOBS},
    "redis": {"dramatiq": JOBS},
    "rabbitmq": {"dramatiq": JOBS},
}


def _program_of(peer):
    if peer.startswith("graphile"):
        measure = "wait" if peer == "graphile-wait" else "drain"
        is_there = (ROOT / ".venv/node_modules/graphile-worker").exists()
        return is_there and ["node", "benchmarks/graphile.mjs", measure]
    if peer == "oban":
        python = ROOT / ".venv/oban/bin/python"
        return python.exists() and [python, "-m", "benchmarks.oban_peer"]
    if peer == "messenger":
        return shutil.which("php") and ["php", "benchmarks/messenger.php"]
    return (peer != "dbos" or find_spec(peer)) and [sys.executable, "-m", "benchmarks.peers", peer]


def run_peer(peer, backend, count):
    if not (program := _program_of(peer)):
        return {}
    with scratch_folder() as folder:
        place = (
            scratch_transport(backend) if backend in BROKERS else scratch_database(backend, folder)
        )
        with place as url:
            return json.loads(subprocess.check_output([*program, url, str(count)], cwd=ROOT))


def add_peer(figures, measure, peer, backend, count):
    if rate := run_peer(peer, backend, count).get(measure):
        figures.add(measure, backend, peer, value=rate)


def speed(figures, rounds):
    for _, backend in product(rounds, BACKENDS):
        with bench_site(backend) as site:
            count = MANY_JOBS if backend in DATABASES else JOBS
            jobs.nothing.send_many(numbers(count))
            figures.add("jobs", backend, "ours", value=drain_rate(site, count))
        if backend == "postgresql":
            with bench_site(backend) as site:
                jobs.nothing.send_many(numbers(count))
                figures.add(
                    "jobs", backend, "no history", value=drain_rate(site, count, SHOP_KEEP_DAYS="0")
                )
        for peer, count in PEERS[backend].items():
            add_peer(figures, "jobs", peer, backend, count)

    def against(backend, label, peer, target=None, on=None):
        ours, theirs = ("jobs", backend, "ours"), ("jobs", on or backend, peer)
        figures.row(f"Jobs/s, {NAMES[backend]}, against {label}", ours, theirs, target)

    against("postgresql", "Oban for Python, 500 at once", "oban", 3)
    figures.row(
        "Jobs/s with no history, PostgreSQL, against Graphile Worker, batching",
        ("jobs", "postgresql", "no history"),
        ("jobs", "postgresql", "graphile"),
        0.8,
    )
    for backend in DATABASES:
        against(backend, "Messenger", "messenger", None if backend == "sqlite" else 8)
        against(backend, "Dramatiq on Redis", "dramatiq", 2, on="redis")
    against("postgresql", "PgQueuer", "pgqueuer", 1)
    against("postgresql", "PgQueuer, `batch_size=100`", "pgqueuer-100")
    against("postgresql", "Procrastinate", "procrastinate")
    against("sqlite", "Huey with fsync", "huey", 1.3)
    for backend in BROKERS:
        against(backend, "Dramatiq there", "dramatiq", 0.7)


def sends(figures, rounds):
    """Each send tries to wake a worker. None is running, for us or for Messenger."""
    for _, backend in product(rounds, DATABASES):
        with bench_site(backend):
            jobs.nothing.send(0)
            single = rate_of(FEW_JOBS, lambda: [jobs.nothing.send(n) for n in range(FEW_JOBS)])
            figures.add("sends", backend, "ours", value=single)
            many = rate_of(JOBS, lambda: jobs.nothing.send_many(numbers(JOBS)))
            figures.add("send_many", backend, value=many)
        add_peer(figures, "sends", "messenger", backend, FEW_JOBS)
    for backend in DATABASES:
        theirs, name = ("sends", backend, "messenger"), NAMES[backend]
        figures.row(f"`send`/s, {name}, against Messenger", ("sends", backend, "ours"), theirs, 0.9)
        figures.row(f"`send_many`/s, {name}, against Messenger", ("send_many", backend), theirs, 5)


def _centile_95(waits):
    return statistics.quantiles(waits, n=20)[-1]


def time_to_start(site):
    """Milliseconds, 95 times in 100."""
    pauses = random.Random(1)
    site.ready_worker()
    time.sleep(1)
    for _ in range(WAITS):
        jobs.report_wait.send(time.time())
        time.sleep(pauses.uniform(0.02, 0.12))
    return _centile_95([run["key"] * 1000 for run in site.wait_for(WAITS)])


def latency(figures, rounds):
    for _ in rounds:
        for backend in BACKENDS:
            with bench_site(backend) as site:
                figures.add("wait", backend, value=time_to_start(site))
        with bench_site("postgresql") as site:
            site.runtime.queues.waker.wake = lambda *_, **__: None
            figures.add("wait", "polling", value=time_to_start(site))
        if waits := run_peer("graphile-wait", "postgresql", WAITS).get("waits"):
            figures.add("wait", "graphile", value=_centile_95(waits))
    label = "ms from `send` to start, 95th centile"
    for backend in BACKENDS:
        ours, most = ("wait", backend), 1 if backend == "postgresql" else 2
        figures.row(
            f"{label}, {NAMES[backend]}, against Graphile", ours, ("wait", "graphile"), under=most
        )
    figures.row(f"{label}, PostgreSQL, with every wake-up lost", ("wait", "polling"), under=150)
