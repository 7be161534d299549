"""The settings of Python itself that a worker changes."""

import gc
import sys

from shop.host.sessions import find_scoped_sessions

# No more, or a mailing's garbage piles up: at 20,000 its worker took 157 MB.
_YOUNG_OBJECTS = 2000
_SHORT_TURN = 0.001


def collect_less_often() -> None:
    """Once the shop's code is loaded."""
    find_scoped_sessions()
    # What is loaded by now stays for good, and need not be walked by each collection.
    gc.freeze()
    # At Python's default, each batch of jobs would be walked several times over.
    gc.set_threshold(max(_YOUNG_OBJECTS, gc.get_threshold()[0]))


class ThreadTurns:
    """How long a job's thread may keep the interpreter while a source waits for it."""

    def __init__(self) -> None:
        self._usual = sys.getswitchinterval()

    def shorten_in_a_flood(self, is_flooded: bool) -> None:
        if is_flooded:
            self._usual = sys.getswitchinterval()
        sys.setswitchinterval(min(_SHORT_TURN, self._usual) if is_flooded else self._usual)
