"""`shop consume --processes N`: keeps N workers serving.

It loads none of the shop's code, so it outlives deployments. Each worker is the same
command started again, and so runs the release and the settings of its own time.
"""

import json
import logging
import os
import signal
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from shop.worker.process.children import DRAINING, ENDED, FAILING, STARTED, Child, Command
from shop.worker.process.log_format import log_to_stderr

log = logging.getLogger("shop.worker")

_STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2)
_LOOK_EVERY = 0.1
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.5, 30.0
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
    def __init__(self, command: Command, options: Mapping[str, Any], count: int) -> None:
        self._command = command
        self._orders = {"options": options}
        self._replaces = not (options["until_empty"] or options["limit"])
        # Each child with the time of its start, and the times at which more are to start.
        self._children: dict[Child, float] = {}
        self._replaced: set[Child] = set()
        self._due = [0.0] * count
        self._backoff = Backoff()
        self._signals: list[int] = []
        self._has_served = self._cannot_start = False
        self._exit_code = 0

    def run(self) -> int:
        for number in (*_STOPPING, *_PASSED_ON):
            signal.signal(number, lambda received, _: self._signals.append(received))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPPING)
        while self._children or self._due:
            while self._signals:
                self._pass_on(self._signals.pop(0))
            for child in list(self._children):
                self._look_at(child)
            for due_at in [each for each in self._due if each <= time.monotonic()]:
                self._due.remove(due_at)
                self._start()
            time.sleep(_LOOK_EVERY)
        return self._exit_code

    def find_problem(self) -> str | None:
        """From the health port's thread."""
        for child in self._children.copy():
            if child.is_silent:
                return f"Worker {child.process.pid} makes no progress."
        return "Workers end as they start. The log says why." if self._cannot_start else None

    def _pass_on(self, number: int) -> None:
        if number in _STOPPING:
            self._replaces, self._due, number = False, [], signal.SIGTERM
        for child in self._children:
            child.process.send_signal(number)

    def _start(self) -> None:
        try:
            self._children[Child(self._command, self._orders)] = time.monotonic()
        except OSError as error:
            self._cannot_start = True
            self._note_crash(f"No worker could be started ({error})", lifetime=0)

    def _look_at(self, child: Child) -> None:
        code = child.process.poll()
        words, started_at = child.words(), self._children[child]
        self._has_served |= STARTED in words
        if STARTED in words and child is next(reversed(self._children)):
            self._cannot_start = False
        if child not in self._replaced and (DRAINING in words or FAILING in words):
            self._replaced.add(child)
            lifetime = time.monotonic() - started_at
            rest = self._backoff.after(lifetime) if FAILING in words else _FIRST_BACKOFF - lifetime
            if self._replaces:
                self._due.append(time.monotonic() + rest)
        if code is None:
            return
        lifetime = time.monotonic() - self._children.pop(child)
        child.close()
        what = f"Worker {child.process.pid} ended with the code {code}"
        if child in self._replaced:
            self._replaced.remove(child)
            # Our signal may have met it in its last moments, with its handler gone.
            if code and not (code == -signal.SIGTERM and ENDED in words and FAILING not in words):
                log.error("%s.", what)
                self._exit_code = self._exit_code or int(not self._replaces)
        elif code == _WRONG_CALL and not self._has_served:
            self._exit_code = code
            self._pass_on(signal.SIGTERM)
        # One that is told to stop while it loads has no handler yet.
        elif self._replaces or code != -signal.SIGTERM:
            self._cannot_start = STARTED not in words
            self._note_crash(what, lifetime)

    def _note_crash(self, what: str, lifetime: float) -> None:
        if self._replaces:
            wait = self._backoff.after(lifetime)
            log.error("%s. The next starts in %g s.", what, wait)
            self._due.append(time.monotonic() + wait)
        else:
            log.error("%s.", what)
            self._exit_code = self._exit_code or 1


def become_parent(
    command: Command, options: Mapping[str, Any], count: int, as_json: bool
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
