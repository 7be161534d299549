"""Starts each task when it is due, in a thread of its own, so that a slow one delays no other."""

import logging
import threading
import time
from collections.abc import Callable

from shop.db.deadlines import BACKGROUND_TIMEOUT, server_timeout
from shop.errors import outage_text, summary_of
from shop.host.runtime import Runtime
from shop.host.time_limits import grace_after
from shop.schedule.runs import Result, enrol, run_task, seconds_until_due
from shop.schedule.tasks import PURGES, Task, tasks_of

log = logging.getLogger("shop.schedule")


class Scheduler:
    def __init__(self, runtime: Runtime, reset: bool = True, only_purges: bool = False) -> None:
        self._runtime = runtime
        self._reset = reset
        self._tasks = tasks_of(runtime, PURGES if only_purges else None)
        self._look_every = 60 if only_purges else 0.5
        self._blocked_at: dict[str, float] = {}
        self._threads: dict[str, threading.Thread] = {}
        self._starting = threading.Lock()
        self._has_looked = False
        self._looked_at = 0.0
        self._results: dict[str, Result] = {}
        self._after_each_run: Callable[[], None] = lambda: None
        self._may_start: Callable[[], bool] = lambda: True

    def run_due(self) -> dict[str, Result]:
        """One pass, for a crontab."""
        self._start_due()
        for name, thread in self._threads.items():
            thread.join(min(threading.TIMEOUT_MAX, self._blocked_at[name] - time.monotonic()))
        return self._results | dict.fromkeys(self.blocked(), Result.FAILED)

    def start(self, after_each_run: Callable[[], None]) -> None:
        self._after_each_run = after_each_run
        threading.Thread(target=self._keep_time, name="shop-scheduler", daemon=True).start()

    def wind_down(self, unless: Callable[[], bool]) -> None:
        """Stop once the running tasks have ended. Until then the others keep their times."""
        with self._starting:
            running = list(self._threads.values())
            self._may_start = lambda: not unless() and any(each.is_alive() for each in running)

    def running(self) -> list[str]:
        """But for the blocked ones, which end only with this process."""
        return [name for name, is_blocked in self._alive() if not is_blocked]

    def blocked(self) -> list[str]:
        return [name for name, is_blocked in self._alive() if is_blocked]

    def _alive(self) -> list[tuple[str, bool]]:
        with self._starting:
            alive = [name for name, thread in self._threads.items() if thread.is_alive()]
            return [(name, time.monotonic() >= self._blocked_at[name]) for name in alive]

    def is_idle(self) -> bool:
        return self._has_looked and not self.running()

    def _keep_time(self) -> None:
        server_timeout.set(BACKGROUND_TIMEOUT)
        failing = False
        while self._may_start():
            try:
                wait, failing = self._start_due(), False
            except Exception as error:
                if not failing:
                    log.warning(
                        "The scheduler waits for the database: %s",
                        outage_text(error) or summary_of(error),
                    )
                wait, failing = 1, True
            time.sleep(wait)

    def _start_due(self) -> float:
        """Gives how long to wait before looking again."""
        if not self._has_looked:
            enrol(self._runtime, self._tasks.values())
        waits, self._looked_at = seconds_until_due(self._runtime, self._tasks, self._looked_at)
        with self._starting:
            for name, wait in waits.items():
                still_here = name in self._threads and self._threads[name].is_alive()
                if wait <= 0 and not still_here and self._may_start():
                    thread = threading.Thread(
                        target=self._run, args=[self._tasks[name]], daemon=True
                    )
                    thread.start()
                    self._threads[name], limit = thread, self._tasks[name].seconds_allowed
                    self._blocked_at[name] = time.monotonic() + limit + grace_after(limit)
        self._has_looked = True
        return min([self._look_every, *(wait for wait in waits.values() if wait > 0)])

    def _run(self, task: Task) -> None:
        # For its lease. The task itself starts with empty context variables.
        server_timeout.set(BACKGROUND_TIMEOUT)
        try:
            result = run_task(self._runtime, task, only_if_due=True, reset=self._reset)
        except Exception as error:
            log.error("The task %s could not be run or recorded: %s", task.name, summary_of(error))
            result = Result.FAILED
        self._results[task.name] = result
        self._after_each_run()
