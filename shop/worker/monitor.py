"""A worker's background chores: heed the switches, show a sign of life, count, and alert."""

import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from shop.brokers.codec import new_id
from shop.db import presence
from shop.db.leases import heartbeat
from shop.errors import summary_of
from shop.failed.forwarding import forward_failed_jobs
from shop.failed.store import Failure
from shop.health import alerts
from shop.health.setup import current_setup
from shop.jobs.runtime import Runtime
from shop.jobs.switch_cache import FRESH_FOR
from shop.middleware.delivery import DONE, Delivery
from shop.worker.buffer import JobBuffer

log = logging.getLogger("shop.worker")


class Monitor:
    def __init__(
        self,
        runtime: Runtime,
        queues: Sequence[str],
        started_at: float,
        buffer: JobBuffer,
        stop: Callable[[str], None],
    ) -> None:
        self._runtime = runtime
        self._buffer = buffer
        self._stop = stop
        self._info = presence.WorkerInfo(
            id=new_id(),
            host=socket.gethostname(),
            process=os.getpid(),
            queues=",".join(queues),
            started_at=started_at,
            **current_setup(runtime)._asdict(),
        )
        self._alive_for = min(20, runtime.queues.named("async").terms.timeout)
        self._done = self._failed = 0
        self._counting = threading.Lock()

    def count(self, settled: Sequence[Delivery]) -> None:
        outcomes = [each.outcome for each in settled]
        with self._counting:
            self._done += sum(outcome is DONE for outcome in outcomes)
            self._failed += sum(type(outcome) is Failure for outcome in outcomes)

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._heed_switches()
        self._runtime.switch_cache.refreshed_elsewhere = True
        with ExitStack() as chores:
            chores.callback(self._sign_off)
            chores.enter_context(heartbeat(self._heed_switches, FRESH_FOR * 0.8, "Reading signals"))
            chores.enter_context(
                heartbeat(self._show_life, self._alive_for / 4, "Signing in", at_once=True)
            )
            if self._runtime.failure_database is not self._runtime.database:
                chores.enter_context(heartbeat(self._forward, 1, "Moving failed jobs on"))
            if alerts.are_wanted(self._runtime):
                chores.enter_context(heartbeat(self._alert, alerts.CHECK_EVERY, at_once=True))
            yield

    def _heed_switches(self) -> None:
        switches = self._runtime.switch_cache.refresh()
        self._buffer.pause(switches.paused)
        if switches.restart_at > self._info.started_at:
            self._stop("a restart was requested")

    def _show_life(self, for_seconds: float | None = None) -> None:
        done, failed = self._done, self._failed
        with self._runtime.database.write(lock_wait=1) as connection:
            presence.show_life(
                connection, self._info, self._alive_for if for_seconds is None else for_seconds
            )
            if done or failed:
                presence.count_activity(connection, done, failed)
        with self._counting:
            self._done -= done
            self._failed -= failed

    def _forward(self) -> None:
        forward_failed_jobs(self._runtime)

    def _alert(self) -> None:
        try:
            alerts.check_and_alert(self._runtime)
        except Exception as error:
            log.warning("Alerts could not be checked or sent: %s", summary_of(error))

    def _sign_off(self) -> None:
        def last_words() -> None:
            try:
                self._show_life(for_seconds=0)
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
