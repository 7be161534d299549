"""SIGTERM and SIGINT ask for a graceful stop, even while the shop's code is still loading."""

import signal
from collections.abc import Callable
from typing import Any, Self


class StopSignals:
    def __enter__(self) -> Self:
        self._received: str | None = None
        self._listener: Callable[[str], None] = lambda _name: None
        numbers = (signal.SIGTERM, signal.SIGINT)
        self._before = {number: signal.signal(number, self._note) for number in numbers}
        return self

    def __exit__(self, *_details: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _note(self, number: int, _frame: Any) -> None:
        self._received = signal.Signals(number).name
        self._listener(self._received)

    def forward_to(self, listener: Callable[[str], None]) -> None:
        self._listener = listener
        if self._received:
            listener(self._received)
