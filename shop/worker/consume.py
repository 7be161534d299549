"""One run of `shop consume`: start, watch the limits, and stop without losing anything."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import asdict

import psutil

from shop.brokers.dsn import SCHEDULER
from shop.brokers.listening import Listener
from shop.db.connections import replace_closed_connections, replace_read_only_connections
from shop.db.deadlines import BACKGROUND_TIMEOUT, waiting_at_most
from shop.db.leases import LeaseTerms
from shop.db.outages import mark_outages
from shop.errors import SchemaError, Unavailable
from shop.health import alerts
from shop.host import sentry
from shop.host.runtime import Runtime
from shop.jobs.delivery import Delivery
from shop.jobs.outcomes import DONE
from shop.limits.lanes import LaneLimits
from shop.middleware.chain import Chain
from shop.records.stored_tracker import WorkerState
from shop.schedule.scheduler import Scheduler
from shop.worker.broker_source import BrokerSource
from shop.worker.buffer import JobBuffer
from shop.worker.interpreter import ThreadTurns, collect_less_often
from shop.worker.monitor import Monitor
from shop.worker.process.children import (
    BLOCKED,
    CUT,
    DRAINING,
    ENDED,
    FAILING,
    FINISH,
    STARTED,
    Parent,
)
from shop.worker.process.launch import Launch, WorkerOptions
from shop.worker.process.signals import StopSignals
from shop.worker.source import Source
from shop.worker.spare_threads import SpareThreads
from shop.worker.sql_source import SqlSource, TrialSource
from shop.worker.starting import introduce, refuse_an_unfit_start
from shop.worker.stopping import OUTAGE_WAIT, Drain, Stop
from shop.worker.tally import Tally
from shop.worker.threads import JobThread
from shop.worker.trials import Trials
from shop.worker.trouble import SourceTrouble

log = logging.getLogger("shop.worker")

# How long running jobs may go on once the parent has been killed.
_ORPHAN_WAIT = 3.0
# A successor that is no longer needed goes on serving while it has a job that is older than this.
_LONG_JOB = 1.0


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
        self._runs_tasks = SCHEDULER in options.queues
        self._scheduler = Scheduler(runtime, options.reset, only_purges=not self._runs_tasks)
        self._buffer = JobBuffer(self._queues, options.threads, options.limit)
        self._buffer.on_settled = self._note_settled
        self._buffer.on_flood = ThreadTurns().shorten_in_a_flood
        state = WorkerState(runtime.switch_cache, lambda: self._buffer.closed, options.reset)
        self._threads = [
            JobThread(runtime, self._buffer, Chain(runtime, state)) for _ in range(options.threads)
        ]
        self._crowding = state.crowding
        self._spare_threads = SpareThreads(runtime, self._buffer, state, self._threads)
        self._is_to_finish = False
        self._trials = Trials(launch.command, {"options": asdict(options)})
        self._stop = Stop(self._buffer, options.stop_timeout)
        self._tally = Tally()
        self._sources: list[Source] = []
        self._has_a_scheduler = False
        self._process = psutil.Process()

    def run(self, signals: StopSignals) -> int:
        stop = self._stop
        signals.forward_to(lambda name: stop.on_request(f"{name} was received"))
        if parent := self._launch.parent:
            threading.Thread(target=self._listen_to, args=[parent], daemon=True).start()
            # By then it has lost its jobs anyway.
            parent.show_life(max(each.timeout for each in self._lease_terms()))
        sentry.sample_no_spans()
        sentry.reduce_every_event(self._runtime.config.logs_whole_exceptions)
        with ExitStack() as running:
            with waiting_at_most(BACKGROUND_TIMEOUT):
                if self._options.health_port and not self._wait_for_the_database():
                    return 0
                sources = self._sources = self._start_up(running)
            if not self._launch.is_trial:
                self._tell_parent(STARTED)
            hooks = self._runtime.host_middleware
            hooks.boot(self)
            collect_less_often()
            for thread in [*self._threads, *sources]:
                thread.start()
            if self._has_a_scheduler:
                self._scheduler.start(after_each_run=self._heed_memory_limit)
            with self._listening():
                self._watch(sources)
            self._tell_parent(FAILING if stop.exit_code else DRAINING)
            hooks.notify("before_worker_shutdown", self)
            self._drain()
            for source in sources:
                source.stop()
            for thread in [*sources, *(each for each in self._threads if not each.current)]:
                thread.join(2)
            hooks.notify("after_worker_shutdown", self)
        log.log(logging.ERROR if stop.exit_code else logging.INFO, "Stopped: %s.", stop.reason)
        self._tell_parent(ENDED)
        return stop.exit_code

    @property
    def has_left_a_job_running(self) -> bool:
        return any(thread.current and thread.is_alive() for thread in self._threads)

    def _listening(self) -> AbstractContextManager[None]:
        # One that ends when nothing is due has no use for a wake-up.
        if self._launch.is_trial or self._options.until_empty or not self._sources:
            return nullcontext()
        topics = {name: wake for each in self._sources for name, wake in each.topics().items()}
        return Listener(self._runtime.database.engine, topics)

    def _tell_parent(self, word: str) -> None:
        if self._launch.parent:
            self._launch.parent.tell(word)

    def _lease_terms(self) -> list[LeaseTerms]:
        return [self._runtime.lease_terms, *(queue.terms for queue in self._queues)]

    def _listen_to(self, parent: Parent) -> None:
        for word in parent.words():
            if word == CUT:
                self._stop.on_request("its parent can wait no longer", within=0)
            self._is_to_finish |= word == FINISH
        # A suspect's trial goes on, as it was some other job that crashed the worker.
        if not self._launch.is_trial:
            self._stop.on_request("its parent process is gone", within=_ORPHAN_WAIT)

    def _wait_for_the_database(self) -> bool:
        """To exit would make the probe fail for an outage. False if told to stop meanwhile."""
        trouble = SourceTrouble("the database")
        while not self._stop.reason:
            try:
                with suppress(SchemaError):
                    self._runtime.database.require_schema()
                return True
            except Unavailable as error:
                trouble.note("start", error)
                time.sleep(1)
        return False

    def _start_up(self, running: ExitStack) -> list[Source]:
        runtime, queues = self._runtime, self._queues
        names = [queue.name for queue in queues] + ([SCHEDULER] if self._runs_tasks else [])
        has_tables = self._has_tables()
        introduce(runtime, names, queues)
        alerts.check_urls(runtime)
        if not has_tables:
            return []
        self._has_a_scheduler = not self._launch.is_trial
        refuse_an_unfit_start(runtime)
        runtime.database.keep_connections_for(self._options.threads)
        for engine in runtime.engines():
            replace_closed_connections(engine)
            replace_read_only_connections(engine)
            if runtime.database.is_same_as(engine):
                mark_outages(engine)
        started_at = runtime.database.clock() - (time.monotonic() - self._launch.began_at)
        sources = self._make_sources() if queues else []
        served = [] if self._launch.is_trial else names
        monitor = Monitor(
            runtime, served, started_at, self._buffer, self._threads, self._tally, self._stop
        )
        running.enter_context(monitor.watching())
        return sources

    def _make_sources(self) -> list[Source]:
        runtime, queues, buffer, launch = self._runtime, self._queues, self._buffer, self._launch
        if launch.parent and launch.is_trial:
            return [TrialSource(runtime, queues[0], buffer, self._trials, launch.parent)]
        rows = SqlSource(runtime, queues, buffer, self._trials, LaneLimits(runtime, self._crowding))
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
            if self._runs_tasks or any(queue.kind != "sync" for queue in self._queues):
                raise
            return False
        return True

    def _note_settled(self, deliveries: Sequence[Delivery]) -> None:
        self._tally.count(deliveries)
        if log.isEnabledFor(logging.DEBUG):
            for each in deliveries:
                if each.outcome.state == DONE:
                    log.debug("Job %s is done, in %.3f s.", each, each.ended_at - each.started_at)
        self._heed_memory_limit()
        if self._buffer.closed or self._options.limit:
            self._stop.changed.set()

    def _heed_memory_limit(self) -> None:
        limit = self._options.memory_limit
        if limit and self._process.memory_info().rss > limit:
            self._stop.at_a_limit("the memory limit was reached")

    def _watch(self, sources: list[Source]) -> None:
        options, buffer = self._options, self._buffer
        threads: list[threading.Thread] = [*self._threads, *sources]
        deadline = self._launch.began_at + (options.time_limit or float("inf"))
        while not self._stop.reason:
            self._stop.changed.wait(
                max(0, min(0.05 if options.until_empty else 0.2, deadline - time.monotonic()))
            )
            self._stop.changed.clear()
            for source in sources:
                source.warn_of_silence()
            for thread in self._threads:
                thread.heed_the_default_limit()
            self._spare_threads.look()
            if time.monotonic() >= deadline:
                self._stop.at_a_limit("the time limit was reached")
            elif not all(thread.is_alive() for thread in threads) and not buffer.closed:
                self._stop.by_itself("one of its threads died", exit_code=1)
            elif any(each.trouble.is_a_lasting_bug() for each in sources):
                self._stop.by_itself("an unexpected error keeps coming back", exit_code=1)
            elif any(source.is_stuck() for source in sources):
                self._stop.by_itself("it takes and settles no jobs", exit_code=1)
            elif any(thread.blocked_job() for thread in self._threads):
                self._tell_parent(BLOCKED)
                self._stop.by_itself("a job stayed blocked past its time limit", exit_code=1)
            elif blocked := self._scheduler.blocked():
                reason = f"the task {blocked[0]} stayed blocked past its time limit"
                self._stop.by_itself(reason, exit_code=1)
            elif self._is_to_finish and not self._has_a_long_job():
                self._stop.by_itself("the worker that it stood in for has ended")
            elif buffer.has_reached_its_limit():
                self._stop.at_a_limit("the limit of jobs was reached")
            elif options.until_empty and any(
                each.trouble.seconds() > OUTAGE_WAIT for each in sources
            ):
                self._stop.by_itself("a queue stayed out of reach", exit_code=1)
            elif options.until_empty and buffer.is_drained() and self._tasks_are_idle():
                self._stop.by_itself("nothing more is due")

    def _has_a_long_job(self) -> bool:
        long_ago = time.monotonic() - _LONG_JOB
        return any((job := each.current) and job.started_at < long_ago for each in self._threads)

    def _tasks_are_idle(self) -> bool:
        return not self._has_a_scheduler or self._scheduler.is_idle()

    def _drain(self) -> None:
        stop, scheduler = self._stop, self._scheduler
        scheduler.wind_down(unless=lambda: not stop.is_at_a_limit)
        Drain(stop, self._buffer, self._threads, self._trials, scheduler.running).run()
