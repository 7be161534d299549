"""SIGTERM and SIGINT ask for a graceful stop, even while the shop's code is still loading."""

import os
import signal
from collections.abc import Callable
from typing import Any, Self


class StopSignals:
    def __enter__(self) -> Self:
        self._received: str | None = None
        self._listener: Callable[[str], None] = lambda _name: None
        numbers = (signal.SIGTERM, signal.SIGINT)
        self._before = {number: signal.signal(number, self._note) for number in numbers}
        # A job's own child processes must still end when it terminates them.
        os.register_at_fork(after_in_child=self.__exit__)
        return self

    def __exit__(self, *_details: object) -> None:
        while self._before:
            signal.signal(*self._before.popitem())

    def _note(self, number: int, _frame: Any) -> None:
        self._received = signal.Signals(number).name
        self._listener(self._received)

    def forward_to(self, listener: Callable[[str], None]) -> None:
        self._listener = listener
        if self._received:
            listener(self._received)
