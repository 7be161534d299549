"""Starting a command as a child process, with a line between the two.

The child is given its orders and can say a few words. It notices its parent's end,
however sudden, as the line closes.
"""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

_ORDERS = "SHOP_ORDERS_FROM_PARENT"

# What a child says: it has begun its work; it takes no more, for a good reason or a bad one; it
# ends of its own accord.
STARTED, DRAINING, FAILING, ENDED = "started", "draining", "failing", "ended"
# A child also says when one of its jobs is blocked past its time limit.
BLOCKED = "blocked"
# What a parent says: wait for no running job; stop as soon as no long job is running.
CUT, FINISH = "cut", "finish"
# Begins a word that gives the seconds within which the child will say it again.
ALIVE = "alive:"
_TIME_TO_LOAD = 300.0


class Command(NamedTuple):
    arguments: list[str]
    folder: str
    environment: dict[str, str]


def own_command(environment: Mapping[str, str]) -> Command:
    """This `shop consume` as it was typed, so that a link to the release is followed afresh."""
    arguments = sys.orig_argv
    if "consume" not in arguments:
        # Another program called the command as a function, and must not be run again.
        arguments = [sys.executable, "-m", "shop", "consume"]
    elif _is_interpreter_of(*arguments[:2]):
        arguments = arguments[1:]
    kept = {name: value for name, value in environment.items() if name != _ORDERS}
    return Command(list(arguments), _folder_as_typed(), kept)


def _is_interpreter_of(interpreter: str, script: str) -> bool:
    """If so, nobody typed it: the system took it from the script, and it is this release's."""
    with suppress(OSError), open(script, "rb") as file:
        head = file.read(1000)
        is_named = head.startswith(b"#!") and os.fsencode(interpreter) in head
        return is_named and os.sep in script and os.access(script, os.X_OK)
    return False


def _folder_as_typed() -> str:
    with suppress(OSError, KeyError):
        if os.path.samefile(os.environ["PWD"], "."):
            return os.environ["PWD"]
    return os.getcwd()


class Child:
    def __init__(self, command: Command, orders: Mapping[str, Any]) -> None:
        self._line, theirs = socket.socketpair()
        self._line.setblocking(False)
        self.said: list[str] = []
        self._half_a_word = b""
        self._alive_until = time.monotonic() + _TIME_TO_LOAD
        with theirs:
            message = json.dumps([theirs.fileno(), orders])
            self.process = subprocess.Popen(
                command.arguments,
                cwd=command.folder,
                env=command.environment | {_ORDERS: message},
                pass_fds=[theirs.fileno()],
            )

    def words(self) -> list[str]:
        """All that it has said so far."""
        with suppress(OSError):
            while more := self._line.recv(4096):
                *whole, self._half_a_word = (self._half_a_word + more).split(b" ")
                for word in map(bytes.decode, whole):
                    if word.startswith(ALIVE):
                        self._alive_until = time.monotonic() + float(word.removeprefix(ALIVE))
                    else:
                        self.said.append(word)
        return self.said

    @property
    def is_silent(self) -> bool:
        return time.monotonic() > self._alive_until

    def allow(self, seconds: float) -> None:
        self._alive_until += seconds

    def tell(self, word: str) -> None:
        _say(self._line, word)

    def close(self) -> None:
        self._line.close()


class Parent:
    def __init__(self, descriptor: int, orders: Mapping[str, Any]) -> None:
        self.orders = orders
        self._line = socket.socket(fileno=descriptor)
        self._line.set_inheritable(False)
        self._line.setblocking(True)

    @classmethod
    def find(cls) -> "Parent | None":
        # Taken out, or a command that a job runs would think that it is the child.
        message = os.environ.pop(_ORDERS, None)
        return None if message is None else cls(*json.loads(message))

    def tell(self, word: str) -> None:
        _say(self._line, word)

    def show_life(self, within: float) -> None:
        """From a thread, which stops whenever C code holds Python's lock. Silence is then fatal."""

        def keep_telling() -> None:
            while True:
                self.tell(f"{ALIVE}{within}")
                time.sleep(within / 8)

        threading.Thread(target=keep_telling, name="shop-alive", daemon=True).start()

    def words(self) -> Iterator[str]:
        """They end once the parent is gone."""
        with suppress(OSError):
            while more := self._line.recv(100):
                yield from more.decode().split()


def _say(line: socket.socket, word: str) -> None:
    with suppress(OSError):
        line.sendall(f"{word} ".encode())
