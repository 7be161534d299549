"""The process that `shop consume` starts as. It keeps a worker serving, or N with `--processes`.

It loads none of the shop's code, so it outlives deployments. Each worker is the same
command started again, and so runs the release and the settings of its own time.
"""

import json
import logging
import math
import os
import signal
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from shop.worker.process.children import (
    BLOCKED,
    DRAINING,
    ENDED,
    FAILING,
    FINISH,
    STARTED,
    Child,
    Command,
)
from shop.worker.process.log_format import log_to_stderr

log = logging.getLogger("shop.worker")

_STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2)
_LOOK_EVERY = 0.1
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.5, 30.0
# After a crash that a job may have caused. Good jobs wait behind it, and it is soon convicted.
_LONGEST_AFTER_A_JOB = 2.0
# With no `--processes`, a worker that has drained by then needs no successor.
_QUICK_DRAIN = 1.0
# The same for a successor that is stopping in its turn.
_LONG_DRAIN = 5.0
_WRONG_CALL = 2
# Importing the package would load every library. This reaches the few files that need none.
_START_SMALL = (
    "import sys, types; shop = sys.modules['shop'] = types.ModuleType('shop'); "
    "shop.__path__ = [sys.argv[1]]; from shop.worker.process.parent import main; main()"
)


class Backoff:
    """How long to wait after a crash: twice as long each time, until a worker has lasted."""

    def __init__(self) -> None:
        self._seconds = 0.0

    def after(self, lifetime: float) -> float:
        has_lasted = lifetime > _LONGEST_BACKOFF
        doubled = min(_LONGEST_BACKOFF, self._seconds * 2)
        self._seconds = _FIRST_BACKOFF if has_lasted or not doubled else doubled
        return self._seconds


class Workers:
    """With no `count` the command ends with its worker, so a successor only stands in."""

    def __init__(self, command: Command, options: Mapping[str, Any], count: int | None) -> None:
        self._command = command
        self._options = options
        self._lasts = count is not None
        self._replaces = not (options["until_empty"] or options["limit"])
        self._ends_at = time.monotonic() + (options["time_limit"] or math.inf)
        # Each child with the time of its start, and the times at which more are to start.
        self._children: dict[Child, float] = {}
        self._draining: set[Child] = set()
        self._due = [0.0] * (count or 1)
        self._backoff = Backoff()
        self._signals: list[int] = []
        self._has_served = self._cannot_start = False
        self._last_to_finish: Child | None = None
        self._exit_code = 0

    @property
    def _is_ending(self) -> bool:
        return self._last_to_finish is not None

    def run(self) -> int:
        for number in (*_STOPPING, *_PASSED_ON):
            # `nohup` has asked for this.
            if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):
                signal.signal(number, lambda received, _: self._signals.append(received))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPPING)
        looked_at = time.monotonic()
        while self._children or self._due:
            while self._signals:
                self._pass_on(self._signals.pop(0))
            pause, looked_at = time.monotonic() - looked_at, time.monotonic()
            for child in list(self._children):
                # If this process was frozen, so were its children, most likely.
                child.allow(pause if pause > 1 else 0)
                self._look_at(child)
            for due_at in [each for each in self._due if each <= time.monotonic()]:
                self._due.remove(due_at)
                self._start()
            time.sleep(_LOOK_EVERY)
        return self._exit_code

    def find_problem(self) -> str | None:
        """From the health port's thread."""
        for child in self._children.copy():
            if BLOCKED in child.said:
                return "A job is blocked past its time limit."
        return "Workers end as they start. The log says why." if self._cannot_start else None

    def _pass_on(self, number: int) -> None:
        if number in _STOPPING:
            self._replaces, self._due, number = False, [], signal.SIGTERM
        for child in self._children:
            child.process.send_signal(number)

    def _start(self) -> None:
        options = dict(self._options)
        # After a crash the command still ends at its time.
        if options["time_limit"] and not (self._lasts or self._draining):
            options["time_limit"] = max(_QUICK_DRAIN, self._ends_at - time.monotonic())
        try:
            self._children[Child(self._command, {"options": options})] = time.monotonic()
        except OSError as error:
            self._note_crash(f"No worker could be started ({error})", lifetime=0, has_started=False)

    def _look_at(self, child: Child) -> None:
        code = child.process.poll()
        words = child.words()
        self._has_served |= STARTED in words
        if STARTED in words and child is next(reversed(self._children)):
            self._cannot_start = False
        if child not in self._draining and (DRAINING in words or FAILING in words):
            self._draining.add(child)
            self._plan_successor(time.monotonic() - self._children[child], FAILING in words)
        # One that has drained, and only waits for a stray thread, needs nobody to stand in for it.
        if ENDED in words and self._draining == {child} and self._replaces and not self._lasts:
            self._finish(child)
        if code is not None:
            self._note_end(child, code, time.monotonic() - self._children.pop(child))
            child.close()
        elif child.is_silent:
            log.error("Worker %d has gone silent, and is killed.", child.process.pid)
            child.process.kill()
            child.allow(math.inf)

    def _plan_successor(self, lifetime: float, is_failing: bool) -> None:
        wait = self._backoff.after(lifetime) if is_failing else _FIRST_BACKOFF - lifetime
        if not self._lasts:
            wait = _LONG_DRAIN if self._is_ending else _QUICK_DRAIN
        if self._replaces:
            self._due.append(time.monotonic() + wait)

    def _note_end(self, child: Child, code: int, lifetime: float) -> None:
        words, what = child.said, f"Worker {child.process.pid} ended with the code {code}"
        if child in self._draining:
            self._draining.remove(child)
            if not (self._lasts or self._draining):
                self._finish(child)
            # Our signal may have met it in its last moments, with its handler gone.
            if code and not (code == -signal.SIGTERM and ENDED in words and FAILING not in words):
                log.error("%s.", what)
                self._exit_code = self._exit_code or int(not (self._replaces and self._lasts))
        elif code >= 0 and not self._has_served and (code == _WRONG_CALL or not self._lasts):
            # It has said why.
            self._exit_code = code
            self._pass_on(signal.SIGTERM)
        # One that is told to stop while it loads has no handler yet.
        elif (self._replaces and not self._is_ending) or code not in (-signal.SIGTERM, 0):
            self._note_crash(what, lifetime, STARTED in words)

    def _finish(self, ended: Child) -> None:
        # The successor may have one of its own, but no more, or a backlog would never let us end.
        self._replaces &= self._last_to_finish is None or self._last_to_finish is ended
        self._last_to_finish, self._due = ended, []
        for child in self._children:
            child.tell(FINISH)

    def _note_crash(self, what: str, lifetime: float, has_started: bool) -> None:
        self._cannot_start = not has_started
        has_time_left = has_started and not self._is_ending and time.monotonic() < self._ends_at
        if self._replaces and (self._lasts or self._draining or has_time_left):
            wait = min(
                self._backoff.after(lifetime), _LONGEST_AFTER_A_JOB if has_started else math.inf
            )
            log.error("%s. The next starts in %g s.", what, wait)
            self._due.append(time.monotonic() + wait)
        else:
            log.error("%s.", what)
            self._exit_code = self._exit_code or 1


def become_parent(
    command: Command, options: Mapping[str, Any], count: int | None, as_json: bool
) -> NoReturn:
    """In a fresh interpreter, which gives back the memory of the libraries."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPING)
    plan = json.dumps([command.arguments, command.folder, options, count, as_json])
    arguments = [sys.executable, "-P", "-c", _START_SMALL, str(Path(__file__).parents[1]), plan]
    os.execve(sys.executable, arguments, command.environment)


def main() -> NoReturn:
    arguments, folder, options, count, as_json = json.loads(sys.argv[2])
    log_to_stderr(logging.WARNING, as_json)
    workers = Workers(Command(arguments, folder, dict(os.environ)), options, count)
    if options["health_port"]:
        from shop.worker.process.health_port import serve_health

        serve_health(options["health_host"], options["health_port"], workers.find_problem)
    sys.exit(workers.run())
