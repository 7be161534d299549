"""A shop in a scratch folder: driven from this process, and served by real workers."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import sqlalchemy as sa
from click.testing import CliRunner
from dramatiq import Message
from flask import Flask

import shop
from shop.brokers.claims import Outgoing
from shop.brokers.codec import new_id
from shop.cli import cli
from shop.db.deadlines import waiting_at_most
from shop.errors import Unavailable
from shop.host import runtime
from tests.support.forked import WITH_LIBRARIES, WITH_SHOP, Forked
from tests.support.servers import DATABASES, free_port, scratch_database, scratch_transport
from tests.support.templates import template_of

ROOT = Path(__file__).resolve().parents[2]
SETTINGS = ("APP_ENV", "DATABASE_URL", "MESSENGER_", "SHOP_", "MAILER_", "MAILING_", "DEFAULT_")
REDELIVER_TIMEOUT = 4
# With any of these, a site may need other tables than the template has.
_OTHER_TABLES = {"SHOP_MODULES", "DATABASE_URL", "MESSENGER_FAILURE_TRANSPORT_DSN"}
_MARKER = "STARTED_FOR_TEST_SITE"
HOST_IMPORTS = """
import os, time
from pathlib import Path
import shop
from tests.support.ledger import SECRET, note, wait_for_file
"""


def wait_until(condition, seconds=90):
    give_up_at = time.monotonic() + seconds
    while True:
        work_before = time.thread_time()
        if result := condition():
            return result
        assert time.monotonic() < give_up_at, "The condition never came true."
        # A costly condition must leave the processor to the workers that it waits for.
        time.sleep(min(0.25, 0.03 + 5 * (time.thread_time() - work_before)))


def with_children(process):
    with suppress(psutil.NoSuchProcess):
        return [found := psutil.Process(process.pid), *found.children()]
    return []


class _Logged:
    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def finish(self, code=0, seconds=90):
        assert (got := self.wait(seconds)) == code, f"The exit code is {got}.\n{self.log}"
        return self.log

    def stop(self):
        self.terminate()
        return self.finish()


class Process(_Logged, subprocess.Popen):
    def __init__(self, command, folder, environment):
        self._log = folder / f"process-{new_id()}.log"
        with self._log.open("w") as log:
            super().__init__(command, cwd=folder, env=environment, stdout=log, stderr=log)


class ForkedProcess(_Logged, Forked):
    def __init__(self, server, arguments, folder, environment):
        self._log = folder / f"process-{new_id()}.log"
        super().__init__(server, arguments, folder, environment, self._log)


class Site:
    # The tests and the torture run turn it on. Benchmarks start their workers as users do.
    forks_workers = False

    def __init__(self, folder, backend, settings):
        self.folder = folder
        self.backend = backend
        self.settings = {}
        self.processes = []
        self._of_processes = {}
        self._opened = ExitStack()
        self.configure(**settings)

    def configure(self, current_admin=None, **changes):
        """Start this process's Shop again, with those settings changed."""
        self.close_shop()
        self.settings |= changes
        self.app = Flask(__name__, root_path=str(self.folder), static_folder=None)
        self.app.config.update(self.settings, SECRET_KEY="tests")
        shop.Shop(self.app, current_admin=current_admin)
        self.runtime = self.app.extensions["shop"]
        self._opened.callback(runtime.hosted.remove, self.runtime)
        for database in (self.runtime.database, self.runtime.failure_database):
            self._opened.callback(database.engine.dispose)

    def close_shop(self):
        self._opened.close()

    def environment(self, **changes):
        clean = {name: value for name, value in os.environ.items() if not name.startswith(SETTINGS)}
        # Hundreds of processes would each compile the package again.
        clean.pop("PYTHONDONTWRITEBYTECODE", None)
        path = os.pathsep.join([str(ROOT), str(ROOT / "examples")])
        clean |= {"PYTHONPATH": path, _MARKER: str(self.folder)}
        return clean | self.settings | self._of_processes | changes

    def python(self, *arguments, **changes):
        process = Process([sys.executable, *arguments], self.folder, self.environment(**changes))
        self.processes.append(process)
        return process

    def own_redis(self, *options):
        """A server for this site alone. Gives its URL."""
        port = free_port()
        command = ["redis-server", "--port", str(port), "--bind", "127.0.0.1", "--save", ""]
        self.processes.append(server := Process([*command, *options], self.folder, None))
        wait_until(lambda: "Ready to accept" in server.log)
        return f"redis://127.0.0.1:{port}"

    def command(self, *arguments, **changes):
        """`shop` in a process of its own."""
        return self.warm_python("-m", "shop", *arguments, **changes)

    def warm_python(self, *arguments, **changes):
        return self._forked(WITH_SHOP, arguments, changes)

    def python_without_shop(self, *arguments, **changes):
        """Only the libraries are loaded beforehand. Unlike `python`, it calls no `atexit`."""
        return self._forked(WITH_LIBRARIES, arguments, changes)

    def _forked(self, server, arguments, changes):
        if not self.forks_workers:
            return self.python(*arguments, **changes)
        process = ForkedProcess(server, arguments, self.folder, self.environment(**changes))
        self.processes.append(process)
        return process

    def worker(self, *arguments, **changes):
        return self.command("consume", *arguments, **changes)

    def ready_worker(self, *arguments, **changes):
        worker = self.worker(*arguments, **changes)

        def has_signed_in():
            present = {each["process"] for each in self.json("stats", "--workers")["workers"]}
            return present & {each.pid for each in with_children(worker)}

        wait_until(lambda: worker.poll() is not None or has_signed_in())
        assert worker.poll() is None, worker.log
        return worker

    def freeze(self, worker):
        """Between two of its transactions. Inside one, it would keep its rows from the others."""
        while True:
            worker.send_signal(signal.SIGSTOP)
            wait_until(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED)
            with (
                suppress(Unavailable),
                waiting_at_most(1),
                self.runtime.database.write(0.2) as rows,
            ):
                rows.exec_driver_sql("UPDATE shop_jobs SET state = state")
                return
            worker.send_signal(signal.SIGCONT)
            time.sleep(0.05)

    def drain(self, *arguments, **changes):
        return self.worker("--until-empty", *arguments, **changes).finish()

    def shop(self, *arguments, code=0, stdin=None):
        result = CliRunner().invoke(cli, list(map(str, arguments)), stdin, catch_exceptions=False)
        assert code is None or result.exit_code == code, result.output
        return result

    def json(self, *arguments, code=0):
        return json.loads(self.shop(*arguments, "--format", "json", code=code).stdout)

    def stats(self, queue="async"):
        return self.json("stats")["queues"][queue]

    def failed(self):
        return self.json("failed", "show", "--max", 10_000)

    def sql(self, statement, **values):
        with self.runtime.database.write() as connection:
            result = connection.execute(sa.text(statement), values)
            return [tuple(row) for row in result] if result.returns_rows else None

    def make_counter(self):
        """For `count_up`. Gives a function that reads it."""
        self.sql("CREATE TABLE counter (total INTEGER)")
        self.sql("INSERT INTO counter VALUES (0)")
        return lambda: self.sql("SELECT total FROM counter")[0][0]

    def inject(self, body, queue="async"):
        """As anyone who can write to the queue could."""
        queues = self.runtime.queues
        raw = body if isinstance(body, bytes) else json.dumps(body).encode()
        queues.send(queues.named(queue), [Outgoing(new_id(), raw)])

    def declare(self, code, **settings):
        """Make that code the shop's one module, `host`, for the processes that start later."""
        self.file("host.py", HOST_IMPORTS + textwrap.dedent(code))
        self._of_processes |= {"SHOP_MODULES": "host", **settings}

    def send(self, actor, *args, queue="async", **options):
        """A job of an actor that this process has not imported. Gives its id."""
        job = Message(queue, actor, args, {}, options)
        self.inject(job.encode(), queue)
        return job.message_id

    def run(self, code, **changes):
        """Run that code in another process, with the names of `host`. Gives its output."""
        return self.warm_python(
            "-c", "from host import *\n" + textwrap.dedent(code), **changes
        ).finish()

    def file(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def ledger(self, event="start"):
        path = self.folder / "ledger"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [entry for line in lines if (entry := json.loads(line))["event"] == event]

    def keys(self, event="start"):
        return [entry["key"] for entry in self.ledger(event)]

    def wait_for(self, count, event="start"):
        wait_until(lambda: len(self.ledger(event)) >= count)
        return self.ledger(event)


def _kill_what_they_started(folder):
    """A worker's children outlive it. They are known by the marker that they inherit."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(_MARKER) == str(folder):
                process.kill()


@contextmanager
def open_site(folder, backend, database=None, **settings):
    """With the backend "none" there is no queue."""
    database = database or (backend if backend in DATABASES else "sqlite")
    template = None if settings.keys() & _OTHER_TABLES else template_of(database)
    with scratch_database(database, folder, template) as url, scratch_transport(backend) as dsn:
        defaults = {
            "APP_ENV": "test",
            "DATABASE_URL": url,
            "MESSENGER_TRANSPORT_DSN": ""
            if backend == "none"
            else f"{dsn}?redeliver_timeout={REDELIVER_TIMEOUT}",
            "MESSENGER_RETRY_DELAYS": "0.1,0.2,0.3",
            "SHOP_MODULES": "shop.catalog,tests.support.jobs,tests.support.steered",
            "SHOP_DATA_DIR": str(folder / "var"),
            "MAILER_FROM": "shop@example.com",
        }
        site = Site(folder, backend, defaults | settings)
        try:
            if not template:
                site.shop("migrate")
            yield site
        finally:
            for process in site.processes:
                process.kill()
                process.wait()
            if site.processes:
                _kill_what_they_started(folder)
            site.close_shop()
