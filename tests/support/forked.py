"""`python -m` or `-c` as a real process, forked from one that has the imports behind it.

The tests start hundreds of workers, and most of a cold start is importing libraries.
"""

import json
import multiprocessing
import os
import runpy
import signal
import socket
import sys
from contextlib import suppress
from multiprocessing import forkserver
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

_context = multiprocessing.get_context("forkserver")
# A command that runs inside a test's own process puts a guard on `start`, which is not for these.
_start = _context.Process.start


def _server_with(module):
    server = forkserver.ForkServer()
    server.set_forkserver_preload([module])
    return server


WITH_SHOP = _server_with("tests.support.preloaded")
WITH_LIBRARIES = _server_with("tests.support.libraries")


def _become_the_command(arguments, folder, environment, log, line):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    with open(log, "a") as output:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
    if line:
        from shop.worker.process.children import _ORDERS

        # A trial's line to its worker has another number in this process.
        os.environ[_ORDERS] = json.dumps([line.detach(), json.loads(environment[_ORDERS])[1]])
    if "shop" not in sys.modules:
        # A past release comes with its own tests.
        for name in [name for name in sys.modules if name.partition(".")[0] == "tests"]:
            del sys.modules[name]
    sys.path[:0] = [str(folder), *environment["PYTHONPATH"].split(os.pathsep)]
    flag, what, *sys.argv[1:] = arguments
    # As for a program that calls the command: `shop consume` is then the worker, with no parent.
    sys.orig_argv = [sys.executable]
    if flag == "-m":
        runpy.run_module(what, run_name="__main__")
    else:
        exec(what, {"__name__": "__main__"})


def fork_trials_too():
    """In a forked worker: the processes that try its suspects come from its own fork server."""
    from shop.worker.process import children

    def start(command, cwd, env, pass_fds):
        with socket.socket(fileno=os.dup(*pass_fds)) as line:
            log = Path(cwd, "trials.log")
            return Forked(forkserver._forkserver, command[1:], cwd, env, log, line)

    # A forked process is told its server's address, but would start another.
    if forkserver._forkserver._forkserver_address:
        forkserver._forkserver.ensure_running = lambda: None
        children.subprocess = SimpleNamespace(Popen=start)


class Forked:
    """The part of `subprocess.Popen` that the tests use."""

    def __init__(self, server, arguments, folder, environment, log, line=None):
        log.touch()
        self._process = _context.Process(
            target=_become_the_command, args=(arguments, folder, environment, log, line)
        )
        with (
            # The server starts with the first of these, and imports by the environment's path.
            mock.patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parents[2])),
            mock.patch.object(forkserver, "connect_to_new_process", server.connect_to_new_process),
        ):
            _start(self._process)
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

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
