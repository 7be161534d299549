"""Scratch shops for measuring, and the figures' way to the table."""

import statistics
import sys
import time
from collections import defaultdict
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from tests.support.site import open_site, with_children

JOBS = 20_000
NAMES = {
    "sqlite": "SQLite",
    "postgresql": "PostgreSQL",
    "mysql": "MariaDB",
    "redis": "Redis",
    "rabbitmq": "RabbitMQ",
}


@contextmanager
def scratch_folder():
    with TemporaryDirectory(prefix="shop-bench-") as folder, chdir(folder):
        yield Path(folder)


@contextmanager
def bench_site(backend, **settings):
    """With the default lease and retries, as users run it."""
    with scratch_folder() as folder, open_site(folder, backend, **settings) as site:
        dsn = site.settings["MESSENGER_TRANSPORT_DSN"].partition("?")[0]
        modules = "shop.catalog,benchmarks.jobs"
        site.configure(MESSENGER_TRANSPORT_DSN=dsn, MESSENGER_RETRY_DELAYS="", SHOP_MODULES=modules)
        yield site


def memory_until_exit(process):
    """The resident megabytes of that command or its worker, twenty times a second."""
    samples = []
    while process.poll() is None:
        for worker in with_children(process)[-1:]:
            with suppress(psutil.NoSuchProcess):
                samples.append(worker.memory_info().rss / 2**20)
        time.sleep(0.05)
    process.finish()
    return [each for each in samples if each]


def drain_rate(site, count=JOBS, **settings):
    site.worker("--limit", str(count), BENCH_JOBS=str(count), **settings).finish()
    return float((site.folder / "rate").read_text())


def numbers(count):
    return ((number,) for number in range(count))


def seconds_for(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Figures(defaultdict):
    """Each measure's values, one for each round."""

    def __init__(self):
        super().__init__(list)
        self.rows = []

    def add(self, *key, value):
        self[key].append(value)
        print(f"  {' '.join(map(str, key))}: {_number(value)}", file=sys.stderr, flush=True)

    def median(self, key):
        return statistics.median(self[key])

    def _shown(self, key):
        low, high = min(self[key]), max(self[key])
        return f"{_number(self.median(key))} ({_number(low)}–{_number(high)})"

    def row(self, measure, ours, against=None, at_least=None, under=None):
        """The target is for the ratio or, with nothing to hold it against, for the figure."""
        if against and not self.get(against):
            self.rows.append(
                [measure, self._shown(ours), "not measured: the peer is absent", "", ""]
            )
            return
        result = self.median(ours) / (self.median(against) if against else 1)
        target = f"≥ {at_least}" if at_least else f"< {under}" if under else ""
        if target:
            target += (
                ", met" if (result >= at_least if at_least else result < under) else ", **missed**"
            )
        compared = [self._shown(against), _number(result)] if against else ["", ""]
        self.rows.append([measure, self._shown(ours), *compared, target])

    def table(self):
        head = [["Measure", "Ours", "Against", "Ratio", "Target"], ["---"] * 5]
        return "\n".join(f"| {' | '.join(row)} |" for row in head + self.rows)


def share_of_a_core(processes):
    for each in processes:
        each.cpu_percent()
    time.sleep(10)
    return sum(each.cpu_percent() for each in processes)
