"""The torture run's second half: servers that answer and will not work, and a deployment.

Workers run as they are shipped, with the default timeouts. After each fault a job must
run within a minute, unaided, and during it the doctor must name it.
"""

import itertools
import sys
import time
from contextlib import ExitStack

import redis

import shop
from tests.support.jobs import work
from tests.support.proxy import Proxy
from tests.support.servers import read_only
from tests.support.site import Process, wait_until

DSN, URL = "MESSENGER_TRANSPORT_DSN", "DATABASE_URL"
NEW_ACTOR = """
import shop
from tests.support.jobs import note

@shop.actor
def brand_new(key): note("end", key)
"""


class BadDay:
    def __init__(self, site):
        self.site = site
        self.accepted, self.wrongs, self.proxies = set(), [], []
        self._keys = map(str, itertools.count())

    def run(self):
        site, faults = self.site, [self.deploy]
        dsn = site.own_redis() if site.backend == "redis" else site.settings[DSN].partition("?")[0]
        site.configure(**{DSN: dsn}, SHOP_MODULES="tests.support.jobs", MAILER_DSN="null://")
        if site.backend == "redis":
            faults.append(self.fill_redis)
        if not site.settings[URL].startswith("sqlite"):
            faults += [self.turn_read_only, self.hold_a_snapshot, self.drop_connections]
        with ExitStack() as stack:
            settings = {"SHOP_MODULES": "tests.support.jobs,extra", "SHOP_RELEASE": ""}
            for name in (URL, DSN):
                if not site.settings[name].startswith("sql"):
                    self.proxies.append(proxy := stack.enter_context(Proxy(site.settings[name])))
                    settings[name] = proxy.url
            current = self._release("one", code="")
            command = [sys.executable, "-m", "shop", "consume", "--processes", "2"]
            parent = Process(command, current, site.environment(PWD=str(current), **settings))
            site.processes.append(parent)
            self._expect_work("the start")
            for fault in faults:
                fault()
                self._expect_work(fault.__name__)
            parent.terminate()
            parent.wait(90)
        return [fault.__name__ for fault in faults], self.wrongs

    def _release(self, name, code):
        folder = self.site.file(f"{name}/extra.py", code).parent
        for shared in ("ledger", "go-on"):
            (folder / shared).symlink_to(self.site.folder / shared)
        (current := self.site.folder / "current").unlink(missing_ok=True)
        current.symlink_to(name)
        return current

    def _send(self, count, padding=None):
        """False once a send is refused, which must be with our own error."""
        for key in itertools.islice(self._keys, count):
            try:
                work.send(key, "", padding)
            except shop.ShopError:
                return False
            self.accepted.add(key)
        return True

    def _within_a_minute(self, condition, wrong):
        try:
            wait_until(lambda: condition() or time.sleep(0.5), 60)
        except AssertionError:
            self.wrongs.append(wrong)

    def _expect_work(self, after):
        self._within_a_minute(lambda: self._send(20), f"sends are still refused after {after}")
        has_caught_up = lambda: self.accepted <= set(self.site.keys("end"))  # noqa: E731
        self._within_a_minute(has_caught_up, f"the queue stalled after {after}")

    def _expect_finding(self, check):
        def is_found():
            findings = self.site.json("doctor", "--max-wait", 3, code=None)["findings"]
            return check in [each["check"] for each in findings]

        self._within_a_minute(is_found, f"the doctor missed {check}")

    def deploy(self):
        """In the worst order, and while each worker may be busy with a long job."""
        site = self.site
        work.send_many([("long", "wait", "go-on")] * 2)
        wait_until(lambda: site.keys().count("long") == 2)
        self._expect_finding("long-job")
        self._release("two", NEW_ACTOR)
        site.send("extra.brand_new", "new")
        self.accepted |= {"new"}
        self._expect_finding("failed-jobs")
        site.shop("stop-workers")
        self._expect_work("stop-workers, beside the long jobs")
        site.file("go-on", "")
        self.accepted |= {"long"}

    def fill_redis(self):
        client = redis.Redis.from_url(self.site.settings[DSN])
        client.config_set("maxmemory", "8mb")
        self.site.shop("pause", "async")
        assert not self._send(10_000, "x" * 20_000)
        client.config_set("maxmemory", "7mb")
        self._expect_finding("broker")
        self.site.shop("resume", "async")

    def turn_read_only(self):
        work.send_with_options(args=("due meanwhile",), delay=1000)
        self.accepted |= {"due meanwhile"}
        with read_only(self.site.settings[URL]):
            self._expect_finding("database")
            time.sleep(5)
            self._send(5)

    def hold_a_snapshot(self):
        with self.site.runtime.database.snapshot() as held:
            held.exec_driver_sql("SELECT count(*) FROM shop_jobs")
            self._send(3000)
            self._expect_work("3,000 jobs under an old transaction")
            self._expect_finding("old-transaction")

    def drop_connections(self):
        self._send(200)
        for proxy in self.proxies:
            proxy.vanish()
        self.accepted |= {"in SQL"}
        work.send_with_options(args=("in SQL",), delay=1)
