"""All that the simulation asks of the package's insides: a worker's moves, one at a time."""

import json
import time
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import sqlalchemy as sa
from flask import Flask
from sqlalchemy.ext.compiler import compiles

import shop
from shop.batches.sweep import sweep_batches
from shop.brokers.claims import SUSPECT_CRASHES
from shop.brokers.sql import claiming
from shop.brokers.sql.table import renew_leases
from shop.db import dialects, tables
from shop.db.migrate import migrate
from shop.db.outages import mark_outages
from shop.db.urls import open_engine, parse_url
from shop.errors import CutShort
from shop.failed import removal
from shop.failed.listing import Selection, numbers_of
from shop.failed.replay import replay_jobs
from shop.failed.second_chance import SecondChance
from shop.host import registry, runtime, switches
from shop.host.switch_cache import SwitchCache
from shop.jobs.delivery import Delivery
from shop.limits.lanes import LaneLimits
from shop.limits.strays import move_strays
from shop.limits.sweep import KeySweep
from shop.middleware.chain import Chain
from shop.middleware.retries import cut_short
from shop.purge import purge_every_minute
from shop.records import stored_tracker, tracking
from shop.records.expiry import cancel_expired
from shop.worker.buffer import JobBuffer
from shop.worker.settling import settle

HOST = "tests.simulation.host"
REDELIVER_TIMEOUT = 60
CUT = CutShort
_START = 2_000_000_000.0
# For a write that an outage interrupts.
_OUTAGES = {
    "postgresql": ["SELECT pg_terminate_backend(pg_backend_pid())"],
    "mysql": ["KILL CONNECTION_ID()"],
    "sqlite": ["PRAGMA query_only = ON", "DELETE FROM pages"],
}
_TABLES = [*(each.name for each in tables.metadata.sorted_tables), "pages"]


@compiles(dialects.now)
def _now(element, compiler, **options):
    if getattr(compiler.dialect, "is_simulated", False):
        return "(SELECT moment FROM simulated_clock)"
    return dialects._now(element, compiler, **options)


class Row(NamedTuple):
    """A job as the tables have it."""

    # "queued" or "failed".
    place: str
    actor: str
    queue: str
    # The numbers among its arguments.
    serials: tuple
    token: int | None
    due_at: float


class View(NamedTuple):
    jobs: dict
    # Jobs that are stored twice.
    doubles: list
    # Each batch's state.
    batches: dict


class _AlwaysFresh(SwitchCache):
    def current(self, on=None):
        return self.refresh()


class System:
    """One shop on a real database, whose clock stands still between two calls of `advance`."""

    def __init__(self, url, folder):
        self._engine = engine = open_engine(parse_url(url))
        engine.dialect.is_simulated = True
        app = Flask(__name__, root_path=str(folder), static_folder=None)
        app.config["MESSENGER_TRANSPORT_DSN"] = (
            f"sql://default?redeliver_timeout={REDELIVER_TIMEOUT}"
        )
        app.config["SHOP_DATA_DIR"] = str(folder)
        sa.event.listen(engine, "connect", self._spare_the_disk)
        shop.Shop(app, engine=engine, modules=[HOST])
        self._runtime = app.extensions["shop"]
        self._database = self._runtime.database
        self._runtime.switch_cache.refreshed_elsewhere = True
        self._subscriptions = {}
        clock = SimpleNamespace(time=lambda: self.now, monotonic=time.monotonic)
        self._clocks = [mock.patch.object(e, "time", clock) for e in (tracking, stored_tracker)]
        for each in self._clocks:
            each.start()
        migrate(self._database, {})
        mark_outages(engine)
        self.sql("CREATE TABLE simulated_clock (moment DOUBLE PRECISION)")
        self.sql("INSERT INTO simulated_clock VALUES (0)")
        self.sql("CREATE TABLE pages (job INTEGER, page INTEGER)")

    def _spare_the_disk(self, driver, _record):
        if self._engine.name == "sqlite":
            driver.execute("PRAGMA synchronous = OFF")
        elif self._engine.name == "postgresql":
            driver.execute("SET synchronous_commit = off")
            driver.commit()

    def close(self):
        self.uninstall()
        for each in self._clocks:
            each.stop()
        runtime.hosted.discard(self._runtime)
        self._engine.dispose()

    def sql(self, *statements):
        with self._database.write() as connection:
            for statement in statements:
                result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None

    def reset(self):
        self.sql(*(f"DELETE FROM {name}" for name in _TABLES))
        self.now = _START
        self.advance(0)

    def advance(self, seconds):
        self.now += seconds
        self.sql(f"UPDATE simulated_clock SET moment = {self.now!r}")

    # Which of the host's releases this process is running.

    def uninstall(self):
        """Gives the host's code that was loaded, for `install`."""
        ours = [name for name, each in registry.actors.items() if each.python_module == HOST]
        vars(self._runtime).pop("checked_queues", None)
        return {name: registry.actors.pop(name) for name in ours}

    def install(self, code):
        self.uninstall()
        registry.actors.update(code)

    # A worker's moves.

    def _subscription(self, *queues):
        if queues not in self._subscriptions:
            self._subscriptions[queues] = self._runtime.queues.sql.subscribe(queues)
        # A slow machine would make it take its short cut, and a sequence would not repeat.
        self._subscriptions[queues].poller._next_full_look = 0
        return self._subscriptions[queues]

    def due_lanes(self):
        """What a poll finds, outside the paused queues. It also moves expired leases on."""
        queues = list(self._runtime.all_queues().values())
        seen = self._subscription(*queues).poll()
        buffer = JobBuffer(queues, threads=1, limit=None)
        buffer.pause(switches.read_switches(self._database).paused)
        served = [queue for queue in queues if not buffer.queues[queue.name].is_shut]
        return [(queue, line) for queue in served for line in seen[queue.row_name].due]

    def claim(self, due_lane, room):
        """Gives each job's id and token, with what the other moves take."""
        queue, line = due_lane
        if line.lane:
            claims = LaneLimits(self._runtime).claim(queue, line, room, 0)
        else:
            claims = self._subscription(queue).take(queue, line, room)
        return [(each.job_id, each.token, Delivery(each, queue)) for each in claims]

    def attempt(self, held, is_stopping):
        claim = held.claim
        if claim.crashes == SUSPECT_CRASHES:
            with self._database.write() as connection:
                claiming.claim_for_trial(connection, claim.row_id, claim.token, held.queue.terms)
        # Its time in the buffer, which a worker measures on its own clock.
        held.claimed_at, held.started_at = 0, self.now - (claim.claimed_at or self.now)
        state = stored_tracker.WorkerState(_AlwaysFresh(self._database), is_stopping)
        try:
            held.outcome = Chain(self._runtime, state).attempt(held)
        except CutShort:
            held.outcome = cut_short(held, is_still_running=False)
        held.started_at = held.ended_at = time.monotonic()

    def settle(self, helds):
        """One that was never attempted is handed back."""
        assert not settle(self._runtime, self._database, helds)

    def renew(self, helds):
        renew_leases(self._database, [(each.queue, each.claim) for each in helds])

    def do_chores(self):
        self._database.atomically(partial(cancel_expired, self._runtime))
        KeySweep(self._runtime).go_on()
        sweep_batches(self._runtime)
        move_strays(self._runtime)
        SecondChance(self._runtime, list(self._runtime.all_queues())).look()
        purge_every_minute(self._runtime)

    def meet_an_outage(self):
        """From inside a job. Raises what the driver raises."""
        with shop.transaction() as session:
            try:
                for statement in _OUTAGES[self._engine.name]:
                    session.execute(sa.text(statement))
            finally:
                session.invalidate()

    # An operator's moves.

    def _selection(self, job_id):
        return Selection(job_id and numbers_of(self._runtime, job_id))

    def replay(self, job_id=None):
        replay_jobs(self._runtime, self._selection(job_id), include_handled=bool(job_id))

    def remove(self, job_id):
        removal.remove(self._runtime, self._selection(job_id))

    def purge(self):
        removal.purge(self._runtime)

    def pause(self, queue, paused):
        with self._database.write() as connection:
            switches.set_switch(connection, switches.PAUSED, queue, paused)

    # What can be seen.

    def view(self):
        with self._database.read() as connection:
            read = connection.exec_driver_sql
            rows = read(
                "SELECT 'queued', job_id, actor, queue, body, token, available_at FROM shop_jobs "
                "UNION ALL SELECT 'failed', job_id, actor, queue, body, NULL, 0 "
                "FROM shop_failed_jobs"
            ).all()
            batches = dict(read("SELECT id, state FROM shop_batches").all())
        jobs, doubles = {}, []
        for place, job_id, actor, queue, body, token, due_at in rows:
            serials = tuple(each for each in json.loads(bytes(body))["args"] if type(each) is int)
            doubles += [job_id] * (job_id in jobs)
            jobs[job_id] = Row(place, actor, queue, serials, token, due_at)
        return View(jobs, doubles, batches)

    def stored_texts(self):
        texts = "SELECT history FROM shop_job_records UNION ALL SELECT exception FROM "
        return str(self.sql(texts + "shop_failed_jobs"))


@contextmanager
def open_system(url, folder):
    system = System(url, folder)
    try:
        yield system
    finally:
        system.close()
