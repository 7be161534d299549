"""A worker's background chores: heed the switches, show a sign of life, count, and alert."""

import logging
import os
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial

from sqlalchemy.exc import SQLAlchemyError

from shop.batches.sweep import sweep_batches
from shop.brokers.codec import new_id
from shop.db.connections import capacity_of
from shop.db.database import SHORT_LOCK_WAIT
from shop.db.leases import heartbeat
from shop.errors import Unavailable, outage_text, summary_of
from shop.failed.forwarding import forward_failed_jobs
from shop.failed.second_chance import SecondChance
from shop.health import alerts
from shop.health.setup import current_setup
from shop.health.statistics import Measures, add_measures
from shop.host import presence
from shop.host.runtime import Runtime
from shop.host.switch_cache import FRESH_FOR
from shop.limits.strays import move_strays
from shop.limits.sweep import KeySweep
from shop.purge import purge_every_minute
from shop.records.expiry import ANY_EXPIRED, cancel_expired
from shop.worker.buffer import JobBuffer
from shop.worker.stopping import Stop
from shop.worker.tally import Tally
from shop.worker.threads import JobThread

log = logging.getLogger("shop.worker")

# A job that has run for less is not worth a place in the worker's row.
_REPORTED_AFTER = 1.0
_MOST_REPORTED = 100


class Monitor:
    def __init__(
        self,
        runtime: Runtime,
        queues: Sequence[str],
        started_at: float,
        buffer: JobBuffer,
        threads: Sequence[JobThread],
        tally: Tally,
        stop: Stop,
    ) -> None:
        self._runtime = runtime
        self._buffer = buffer
        self._threads = threads
        self._tally = tally
        self._stop = stop
        self._info = presence.WorkerInfo(
            id=new_id(),
            host=socket.gethostname(),
            process=os.getpid(),
            queues=",".join(queues),
            started_at=started_at,
            **current_setup(runtime)._asdict(),
        )
        self._pool = min(filter(None, map(capacity_of, runtime.engines())), default=None)
        self._alive_for = min(20, runtime.lease_terms.timeout)
        self._next_sign_at = 0.0
        self._unwritten: dict[str, Measures] = {}
        self._signing = threading.Lock()
        self._known_restart = 0.0
        self._sweep = KeySweep(runtime)
        self._second_chance = SecondChance(runtime, queues)

    @contextmanager
    def watching(self) -> Iterator[None]:
        runtime = self._runtime
        self._known_restart = restart_at = runtime.switch_cache.refresh().restart_at
        # One from the future was made before the clock was put back, and so before this start.
        if self._info.started_at < restart_at <= runtime.database.clock():
            self._known_restart = 0
        self._heed_switches()
        runtime.switch_cache.refreshed_elsewhere = True
        # Now, so that `--until-empty` finds them. After an outage, the next look does.
        with suppress(Unavailable, SQLAlchemyError):
            # Before any job, so that a crash leaves a row.
            self._show_life()
            self._free_what_is_stuck()
        with ExitStack() as chores:
            chores.callback(self._sign_off)
            chores.enter_context(heartbeat(self._heed_switches, FRESH_FOR * 0.8, "Reading signals"))
            chores.enter_context(heartbeat(self._show_life, 0.25, "Signing in"))
            chores.enter_context(heartbeat(self._free_what_is_stuck, 5, "Looking for stuck jobs"))
            # At once, as a worker that cron starts does not live for a minute.
            purge = partial(purge_every_minute, runtime)
            chores.enter_context(heartbeat(purge, 60, "Purging", at_once=bool(self._info.queues)))
            if runtime.failure_database is not runtime.database:
                chores.enter_context(heartbeat(self._forward, 1, "Moving failed jobs on"))
            if alerts.are_wanted(runtime):
                chores.enter_context(heartbeat(self._alert, alerts.CHECK_EVERY, at_once=True))
            yield

    def _heed_switches(self) -> None:
        switches = self._runtime.switch_cache.refresh()
        self._buffer.pause(switches.paused)
        if switches.restart_at and switches.restart_at != self._known_restart:
            self._stop.on_request("a restart was requested", for_good=False)

    def _free_what_is_stuck(self) -> None:
        if self._buffer.queues and self._info.queues and not self._buffer.closed:
            self._cancel_expired()
            self._sweep.go_on()
            sweep_batches(self._runtime)
            move_strays(self._runtime)
            self._second_chance.look()

    def _cancel_expired(self) -> None:
        database, cancel = self._runtime.database, partial(cancel_expired, self._runtime)
        while database.ask(ANY_EXPIRED) and (
            counts := database.atomically(cancel, SHORT_LOCK_WAIT)
        ):
            self._tally.count_expired(counts)
            for actor, count in counts.items():
                log.warning("%d job(s) of %s have expired, and are cancelled.", count, actor)

    def _show_life(self) -> None:
        if self._buffer.closed and self._info.queues:
            # Its row says until when it served them, and another what it is finishing.
            self._sign(for_seconds=0)
            self._info, self._next_sign_at = replace(self._info, id=new_id(), queues=""), 0
        elif time.monotonic() >= self._next_sign_at:
            self._sign(self._alive_for)
            self._next_sign_at = time.monotonic() + self._alive_for / 4

    def _sign(self, for_seconds: float) -> None:
        info = replace(self._info, report=self._report())
        with self._signing:
            self._unwritten = self._unwritten or self._tally.take()
            with self._runtime.database.write(lock_wait=1) as connection:
                presence.write_heartbeat(connection, info, for_seconds)
                add_measures(connection, self._unwritten)
            self._unwritten = {}

    def _report(self) -> presence.WorkerReport:
        moment = time.monotonic()
        running = [
            presence.RunningJob(each.job.id, each.job.actor, round(moment - each.started_at))
            for thread in self._threads
            if (each := thread.current) and each.job and moment - each.started_at > _REPORTED_AFTER
        ]
        running.sort(key=lambda job: -job.seconds)
        stop = self._stop
        as_planned = bool(stop.reason) and not (stop.is_for_good or stop.exit_code)
        return presence.WorkerReport(
            len(self._threads), self._pool, running[:_MOST_REPORTED], as_planned
        )

    def _forward(self) -> None:
        forward_failed_jobs(self._runtime)

    def _alert(self) -> None:
        try:
            alerts.check_and_alert(self._runtime)
        except Exception as error:
            log.warning(
                "Alerts could not be checked or sent: %s", outage_text(error) or summary_of(error)
            )

    def _sign_off(self) -> None:
        def last_words() -> None:
            try:
                self._sign(for_seconds=0)
                self._forward()
            except Exception as error:
                log.warning("This worker could not sign off: %s", summary_of(error))
            # A worker run by cron may not live until its next check.
            if alerts.are_wanted(self._runtime):
                self._alert()

        # In a thread, as a silent database must not keep the process from ending.
        thread = threading.Thread(target=last_words, daemon=True)
        thread.start()
        thread.join(10)
