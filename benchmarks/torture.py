"""`make torture`: jobs through four workers, under a seeded schedule of faults."""

import argparse
import os
import random
import re
import signal
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from dramatiq import Message

from benchmarks.bad_day import BadDay
from benchmarks.harness import scratch_folder
from benchmarks.torture_audit import audit
from benchmarks.torture_jobs import BATCH, kind_of
from shop.brokers.claims import Outgoing
from shop.failed.listing import Selection
from shop.failed.replay import Replay, replay_jobs
from tests.support.proxy import Proxy
from tests.support.servers import BACKENDS, BROKERS
from tests.support.site import REDELIVER_TIMEOUT, Site, open_site

WORKERS = 4
SETTINGS = {"SHOP_MODULES": "benchmarks.torture_jobs"}


class Torture:
    def __init__(self, site, jobs, seed, sabotage=None):
        self.site = site
        self.batches = jobs // BATCH
        # Only a send outside a transaction reaches a broker. So there this process sends the rest.
        self.in_sql = BATCH // 4 if site.backend in BROKERS else BATCH
        self.published = 0
        self.random = random.Random(seed)
        self.faults, self.crashes = Counter(), []
        self.replayed = self.unreadable = self.restarts = 0
        modules = [SETTINGS["SHOP_MODULES"], "benchmarks.torture_probes"]
        if sabotage:
            modules.append(f"benchmarks.torture_sabotage_{sabotage}")
        self.settings = {"SHOP_MODULES": ",".join(modules)}
        self.proxies, self.workers, self.frozen = [], [], {}

    def run(self):
        site = self.site
        site.sql(
            "CREATE TABLE torture_batches (batch INTEGER PRIMARY KEY, sender INTEGER, counted INTEGER)"
        )
        site.sql("CREATE TABLE torture_turns (order_key INTEGER, batch INTEGER, place INTEGER)")
        with ExitStack() as stack:
            for name in ("DATABASE_URL", "MESSENGER_TRANSPORT_DSN"):
                if not site.settings[name].startswith("sql"):
                    self.proxies.append(proxy := stack.enter_context(Proxy(site.settings[name])))
                    self.settings[name] = proxy.url
            self.workers = [site.ready_worker(**self.settings) for _ in range(WORKERS)]
            self.sender = self._new_sender()
            faults = [
                self.kill,
                self.freeze,
                self.stop,
                self.kill_sender,
                self.cut,
                self.inject,
                self.race_replays,
            ]
            while self.sender.poll() != 0 or (
                self.in_sql < BATCH and self.published < self.batches
            ):
                # Each kind in turn, in a seeded order, so that a short run has them all.
                for fault in self.random.sample(faults, len(faults)):
                    self._tend(self.random.uniform(0.3, 1.2))
                    fault()
            self._wait_until_empty()
            for worker in self.workers:
                worker.terminate()
            for worker in self.workers:
                worker.wait(60)
        counts, wrongs = audit(site, self.faults, self.replayed, self.unreadable)
        counts["worker restarts"] = self.restarts
        return counts, wrongs | ({"crashed": self.crashes} if self.crashes else {})

    def _new_sender(self):
        return self.site.warm_python(
            "-c", f"from benchmarks.torture_jobs import send; send({self.batches}, {self.in_sql})"
        )

    def _tend(self, seconds):
        """What supervisord would do, and the end of each freeze."""
        until = time.time() + seconds
        while time.time() < until:
            for worker in [each for each, thaw_at in self.frozen.items() if thaw_at < time.time()]:
                worker.send_signal(signal.SIGCONT)
                del self.frozen[worker]
            for index, worker in enumerate(self.workers):
                if (code := worker.poll()) is not None:
                    # One that is cut off or stopped before it has started may exit otherwise.
                    is_cut_off = code == 1 and "cannot be used" in worker.log.splitlines()[-1]
                    if code not in (0, -signal.SIGKILL, -signal.SIGTERM) and not is_cut_off:
                        self.crashes.append(f"exit {code}: {worker.log[-6000:]}")
                    self.workers[index] = self.site.worker(**self.settings)
                    self.restarts += 1
            assert self.sender.poll() in (None, 0, -signal.SIGKILL), self.sender.log
            if self.sender.poll():
                self.sender = self._new_sender()
            self._publish()
            time.sleep(0.05)

    def _publish(self):
        if self.in_sql == BATCH:
            return
        # One batch at a time, so that the faults go on. A write could wait for a frozen worker.
        with self.site.runtime.database.read() as connection:
            new = f"SELECT batch, sender FROM torture_batches WHERE batch >= {self.published}"
            rows = connection.exec_driver_sql(f"{new} ORDER BY batch LIMIT 1").all()
        for batch, sender in rows:
            keys = range(batch * BATCH + self.in_sql, (batch + 1) * BATCH)
            jobs = [Message("async", "torture.job", (key, sender), {}, {}) for key in keys]
            queues = self.site.runtime.queues
            queues.send(queues.named("async"), [Outgoing(e.message_id, e.encode()) for e in jobs])
            self.published = batch + 1

    def _wait_until_empty(self):
        give_up_at, quiet = time.time() + 240 + self.batches, 0
        while quiet < 3 or self.frozen:
            self._tend(1)
            stats = self.site.stats()
            # RabbitMQ has no count of running jobs, which leaves out a dead worker's rows too.
            rows = self.site.sql("SELECT id FROM shop_jobs LIMIT 1")
            quiet = 0 if rows or stats["waiting"] or stats["running"] else quiet + 1
            if time.time() > give_up_at:
                return self.crashes.append(f"The queue never emptied: {stats}")

    def _note(self, kind):
        self.faults[kind] += 1
        # For a sabotage, and not for the audit.
        (self.site.folder / "last-fault").touch()

    def _busy_worker(self):
        lately = set()
        with suppress(FileNotFoundError), (self.site.folder / "ledger").open("rb") as ledger:
            ledger.seek(max(0, ledger.seek(0, os.SEEK_END) - 8000))
            lately = set(map(int, re.findall(rb'"process": ?(\d+)', ledger.read())))
        awake = [each for each in self.workers if each not in self.frozen]
        return self.random.choice([each for each in awake if each.pid in lately] or awake)

    def kill(self):
        self._busy_worker().kill()
        self._note("kill")

    def freeze(self):
        seconds = self.random.choice([0.5, REDELIVER_TIMEOUT + 1])
        (worker := self._busy_worker()).send_signal(signal.SIGSTOP)
        self.frozen[worker] = time.time() + seconds
        self._note("freeze")
        # This process must not wait on a lock that only it can have released.
        threading.Timer(seconds, worker.send_signal, [signal.SIGCONT]).start()

    def stop(self):
        self._busy_worker().terminate()

    def kill_sender(self):
        # On a busy machine it would be killed again and again before it had even loaded.
        has_sent = "SELECT batch FROM torture_batches WHERE sender = :process"
        while self.sender.poll() is None and not self.site.sql(has_sent, process=self.sender.pid):
            self._tend(0.2)
        self.sender.kill()
        self._note("sender kill")

    def cut(self):
        if self.proxies:
            self.random.choice(self.proxies).cut()
            self._note("cut")

    def inject(self):
        self.site.inject(self.random.randbytes(40))
        self.unreadable += 1

    def race_replays(self):
        newest = self.site.json("failed", "show", "--actor", "torture.job", "--max", 20)
        described = [job for job in newest if job["description"].isdigit()]
        ids = [job["id"] for job in described if kind_of(int(job["description"])) == "refused"]
        with ThreadPoolExecutor(3) as pool:
            for outcomes in pool.map(
                lambda _: replay_jobs(self.site.runtime, Selection(ids)), range(3)
            ):
                self.replayed += outcomes[Replay.QUEUED]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", help=f"any of {', '.join(BACKENDS)}; by default all")
    parser.add_argument("--jobs", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--sabotage", choices=["lose", "double"], help="remove a guarantee, to see it fail"
    )
    parser.add_argument("--no-bad-day", action="store_true", help="leave the second half out")
    options = parser.parse_args()
    if unknown := set(options.backends) - set(BACKENDS):
        parser.error(f"no back end is named {unknown.pop()}. Choose from {', '.join(BACKENDS)}.")
    # It starts hundreds of workers, whose imports would take most of the machine.
    Site.forks_workers = True
    has_failed = False
    for backend in options.backends or BACKENDS:
        database = "postgresql" if backend in BROKERS else None
        with scratch_folder() as folder, open_site(folder, backend, database, **SETTINGS) as site:
            counts, wrongs = Torture(site, options.jobs, options.seed, options.sabotage).run()
        print(f"{backend}: {', '.join(f'{name} {count}' for name, count in counts.items())}")
        print(
            f"  FAILED: {wrongs}" if wrongs else "  Nothing lost, and every repeat explained.",
            flush=True,
        )
        has_failed |= bool(wrongs)
        if options.no_bad_day:
            continue
        with scratch_folder() as folder, open_site(folder, backend, database) as site:
            faults, wrongs = BadDay(site).run()
        verdict = f"FAILED: {wrongs}" if wrongs else "No queue stalled, and the doctor missed none."
        print(f"  {', '.join(faults)}\n  {verdict}", flush=True)
        has_failed |= bool(wrongs)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
