"""Being process 1 of a container, which inherits every orphan and must reap it.

A worker cannot do that itself: it would take the exit codes of its jobs' own children.
"""

import os
import signal
import sys

_PASSED_ON = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
_AWAITED = _PASSED_ON | {signal.SIGCHLD}


def leave_an_init_behind() -> None:
    """Returns in a child. This process goes on as this file alone, in a few megabytes."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    if child := os.fork():
        os.execv(sys.executable, [sys.executable, "-I", "-S", __file__, str(child)])
    signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(child: int) -> int:
    while True:
        process, status = os.waitpid(-1, os.WNOHANG)
        if process == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
        if not process and (number := signal.sigwait(_AWAITED)) in _PASSED_ON:
            os.kill(child, number)


if __name__ == "__main__":
    sys.exit(_serve(int(sys.argv[1])))
