"""How this worker was started, and with which options."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import psutil

from shop.worker.process.children import Command, Parent, own_command


@dataclass(frozen=True)
class WorkerOptions:
    queues: Sequence[str] = ()
    threads: int = 8
    time_limit: float | None = None
    memory_limit: int | None = None
    limit: int | None = None
    until_empty: bool = False
    stop_timeout: float | None = None
    reset: bool = True
    quiet: bool = False
    verbose: int = 0
    health_port: int | None = None
    health_host: str = "127.0.0.1"

    def for_a_trial(self, queue: str) -> "WorkerOptions":
        kept: dict[str, Any] = {"reset": self.reset, "quiet": self.quiet, "verbose": self.verbose}
        return WorkerOptions([queue], threads=1, until_empty=True, **kept)


def _first_environment() -> dict[str, str]:
    # The `flask` command has copied .env into it, and a child must read that file afresh.
    return psutil.Process().environ() if "FLASK_RUN_FROM_CLI" in os.environ else dict(os.environ)


@dataclass(frozen=True)
class Launch:
    """Made before the shop's code is loaded, which may change the environment."""

    # On the monotonic clock.
    began_at: float
    parent: Parent | None = field(default_factory=Parent.find)
    command: Command = field(default_factory=lambda: own_command(_first_environment()))

    @property
    def is_trial(self) -> bool:
        return self.parent is not None and "trial" in self.parent.orders

    @property
    def owns_the_process(self) -> bool:
        """False if another program, such as a test, has called the command as a function."""
        return "consume" in sys.orig_argv

    def options(self, typed: WorkerOptions) -> WorkerOptions:
        if self.parent is None:
            return typed
        options = WorkerOptions(**self.parent.orders["options"])
        return (
            options.for_a_trial(self.parent.orders["trial"]["queue"]) if self.is_trial else options
        )
