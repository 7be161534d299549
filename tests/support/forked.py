"""`python -m` or `-c` as a real process, forked from one that has the imports behind it.

The tests start hundreds of workers, and most of a cold start is importing libraries.
"""

import multiprocessing
import os
import runpy
import signal
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

_forkserver = multiprocessing.get_context("forkserver")
_forkserver.set_forkserver_preload(["tests.support.preloaded"])
# A command that runs inside a test's own process puts a guard on `start`, which is not for these.
_start = _forkserver.Process.start


def _become_the_command(arguments, folder, environment, log):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    with open(log, "a") as output:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
    sys.path[:0] = [str(folder), *environment["PYTHONPATH"].split(os.pathsep)]
    flag, what, *sys.argv[1:] = arguments
    # As for a program that calls the command: `shop consume` is then the worker, with no parent.
    sys.orig_argv = [sys.executable]
    if flag == "-m":
        runpy.run_module(what, run_name="__main__")
    else:
        exec(what, {"__name__": "__main__"})


class Forked:
    """The part of `subprocess.Popen` that the tests use."""

    def __init__(self, arguments, folder, environment, log):
        log.touch()
        self._process = _forkserver.Process(
            target=_become_the_command, args=(arguments, folder, environment, log)
        )
        # The server starts with the first of these, and imports by the environment's path.
        with mock.patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parents[2])):
            _start(self._process)
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
