"""One run of `shop consume`: start, watch the limits, and stop without losing anything."""

import gc
import logging
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict

import psutil

from shop.actors.mail.settings import describe_mailer, is_null_mailer
from shop.brokers.dsn import MAIN_VARIABLE, Queue
from shop.db.connections import replace_closed_connections, replace_read_only_connections
from shop.errors import SchemaError, Unavailable
from shop.health import alerts
from shop.jobs.runtime import Runtime
from shop.jobs.sessions import find_scoped_sessions
from shop.jobs.time_limits import TimeLimitReached
from shop.middleware.attempt import outcome_after
from shop.middleware.delivery import DONE, Delivery
from shop.schedule.scheduler import Scheduler
from shop.worker.broker_source import BrokerSource
from shop.worker.buffer import JobBuffer
from shop.worker.launch import Launch, WorkerOptions
from shop.worker.monitor import Monitor
from shop.worker.signals import StopSignals
from shop.worker.source import Source
from shop.worker.sql_source import SqlSource, TrialSource
from shop.worker.threads import JobThread
from shop.worker.trials import ENDED, Trials

log = logging.getLogger("shop.worker")

SCHEDULER = "scheduler"
# How long a worker that has only outcomes left to write waits for an outage to end.
_OUTAGE_WAIT = 30.0


class Worker:
    def __init__(self, runtime: Runtime, options: WorkerOptions, launch: Launch) -> None:
        runtime.config.check()
        self._runtime = runtime
        self._options = options
        self._launch = launch
        named = [name for name in options.queues if name != SCHEDULER]
        self._queues = runtime.queues_named(
            named if options.queues else [*runtime.all_queues()], [SCHEDULER]
        )
        self._scheduler = Scheduler(runtime, options.reset) if SCHEDULER in options.queues else None
        self._buffer = JobBuffer(self._queues, options.threads, options.limit)
        self._buffer.on_settled = self._note_settled
        self._threads = [
            JobThread(runtime, self._buffer, options.reset) for _ in range(options.threads)
        ]
        self._monitor: Monitor | None = None
        self._process = psutil.Process()
        self._stop_reason: str | None = None
        self._exit_code = 0
        self._told_to_go = False
        self._changed = threading.Event()

    def stop(self, reason: str, exit_code: int = 0) -> None:
        self._told_to_go = True
        self._exit_code = self._exit_code or exit_code
        self._wind_down(reason)

    def _wind_down(self, reason: str) -> None:
        self._stop_reason = self._stop_reason or reason
        self._buffer.close()
        self._changed.set()

    def _note_signal(self, name: str) -> None:
        # No lock may be taken here: the interrupted code could be holding it.
        self._told_to_go = True
        self._stop_reason = self._stop_reason or f"{name} was received"
        self._buffer.closed = True

    def run(self, signals: StopSignals) -> int:
        signals.forward_to(self._note_signal)
        with ExitStack() as running:
            sources = self._start_up(running)
            hooks = self._runtime.host_middleware
            hooks.boot(self)
            find_scoped_sessions()
            # What is loaded by now stays for good, and need not be walked by each collection.
            gc.freeze()
            for thread in [*self._threads, *sources]:
                thread.start()
            if self._scheduler:
                self._scheduler.start(after_each_run=self._heed_memory_limit)
            self._watch(sources)
            hooks.notify("before_worker_shutdown", self)
            self._drain()
            for source in sources:
                source.stop()
            for thread in [*sources, *(each for each in self._threads if not each.current)]:
                thread.join(2)
            hooks.notify("after_worker_shutdown", self)
        log.log(
            logging.ERROR if self._exit_code else logging.INFO, "Stopped: %s.", self._stop_reason
        )
        if self._launch.parent:
            self._launch.parent.tell(ENDED)
        return self._exit_code

    def _start_up(self, running: ExitStack) -> list[Source]:
        runtime, queues = self._runtime, self._queues
        names = [queue.name for queue in queues] + ([SCHEDULER] if self._scheduler else [])
        has_tables = self._has_tables()
        _introduce(runtime, names, queues)
        alerts.check_urls(runtime)
        if not has_tables:
            return []
        for engine in runtime.engines():
            replace_closed_connections(engine)
            replace_read_only_connections(engine)
        started_at = runtime.database.clock() - (time.monotonic() - self._launch.began_at)
        sources = self._make_sources() if queues else []
        served = [] if self._launch.is_trial else names
        self._monitor = Monitor(runtime, served, started_at, self._buffer, self.stop)
        running.enter_context(self._monitor.watching())
        return sources

    def _make_sources(self) -> list[Source]:
        runtime, queues, buffer, launch = self._runtime, self._queues, self._buffer, self._launch
        trials = Trials(launch.command, {"options": asdict(self._options)})
        if launch.parent and launch.is_trial:
            return [TrialSource(runtime, queues[0], buffer, trials, launch.parent)]
        rows = SqlSource(runtime, queues, buffer, trials)
        return [
            rows,
            *(BrokerSource(runtime, each, buffer, rows) for each in queues if each.server),
        ]

    def _has_tables(self) -> bool:
        """Without a queue a shop needs none, but they may hold jobs from when it had one."""
        try:
            self._runtime.database.require_schema()
            # Failed jobs wait in the shop database while their own is down.
            with suppress(Unavailable):
                self._runtime.failure_database.require_schema()
        except SchemaError:
            if self._scheduler or any(queue.kind != "sync" for queue in self._queues):
                raise
            return False
        return True

    def _note_settled(self, deliveries: Sequence[Delivery]) -> None:
        if self._monitor:
            self._monitor.count(deliveries)
        if log.isEnabledFor(logging.DEBUG):
            for each in deliveries:
                if each.outcome is DONE:
                    log.debug("Job %s is done, in %.3f s.", each, each.ended_at - each.started_at)
        self._heed_memory_limit()
        if self._buffer.closed or self._options.limit:
            self._changed.set()

    def _heed_memory_limit(self) -> None:
        limit = self._options.memory_limit
        if limit and self._process.memory_info().rss > limit:
            self._wind_down("the memory limit was reached")

    def _watch(self, sources: list[Source]) -> None:
        options, buffer = self._options, self._buffer
        threads: list[threading.Thread] = [*self._threads, *sources]
        deadline = self._launch.began_at + (options.time_limit or float("inf"))
        while not self._stop_reason:
            self._changed.wait(
                max(0, min(0.05 if options.until_empty else 0.2, deadline - time.monotonic()))
            )
            self._changed.clear()
            for source in sources:
                source.warn_of_silence()
            if time.monotonic() >= deadline:
                self._wind_down("the time limit was reached")
            elif not all(thread.is_alive() for thread in threads) and not buffer.closed:
                self.stop("one of its threads died", exit_code=1)
            elif any(each.trouble.is_a_lasting_bug() for each in sources):
                self.stop("an unexpected error keeps coming back", exit_code=1)
            elif self._blocked_jobs():
                self.stop("a job stayed blocked past its time limit", exit_code=1)
            elif buffer.has_reached_its_limit():
                self._wind_down("the limit of jobs was reached")
            elif options.until_empty and any(
                each.trouble.seconds() > _OUTAGE_WAIT for each in sources
            ):
                self.stop("a queue stayed out of reach", exit_code=1)
            elif options.until_empty and buffer.is_drained() and self._tasks_are_idle():
                self.stop("nothing more is due")

    def _blocked_jobs(self) -> set[Delivery]:
        return {delivery for thread in self._threads if (delivery := thread.blocked_job())}

    def _tasks_are_idle(self) -> bool:
        return self._scheduler is None or self._scheduler.is_idle()

    def _drain(self) -> None:
        """Let running jobs finish. The sources go on renewing leases and settling meanwhile."""
        buffer = self._buffer
        buffer.close()
        if self._scheduler:
            self._scheduler.wind_down(unless=lambda: self._told_to_go)
        given_up: set[Delivery] = set()
        idle_since = time.monotonic()
        while buffer.held or not self._tasks_are_idle():
            blocked = self._blocked_jobs()
            running = {thread.current for thread in self._threads if thread.current}
            if running - blocked or buffer.on_trial or not self._tasks_are_idle():
                idle_since = time.monotonic()
            else:
                # Last of all, so that a retry cannot start while this process still runs the job.
                for delivery in blocked - given_up:
                    delivery.end(outcome_after(self._runtime, delivery, TimeLimitReached()))
                    self._exit_code = 1
                given_up |= blocked
                if time.monotonic() - idle_since > _OUTAGE_WAIT:
                    log.error(
                        "%d outcome(s) could not be written. Those jobs will come back.",
                        buffer.held,
                    )
                    self._exit_code = 1
                    return
            self._changed.wait(0.05)
            self._changed.clear()


def _introduce(runtime: Runtime, names: Sequence[str], queues: Sequence[Queue]) -> None:
    config = runtime.config
    where = {queue.name: f"{queue.name} ({queue})" for queue in queues}
    log.info(
        "Worker started. Environment: %s. Settings files: %s. Queues: %s. Mailer: %s.",
        config.environment,
        ", ".join(config.files) or "none",
        ", ".join(where.get(name, name) for name in names),
        describe_mailer(runtime),
    )
    if queues and all(queue.kind == "sync" for queue in queues):
        log.warning(
            "No queue is configured: %s is empty, so jobs run at once in the process that sends "
            "them. If that is a surprise, look for a lost .env.local in %s.",
            MAIN_VARIABLE,
            config.folder,
        )
    if is_null_mailer(runtime):
        refused = config.environment == "prod"
        log.warning(
            "The mailer is null://: mail will %s.", "fail in prod" if refused else "be discarded"
        )
