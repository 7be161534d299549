"""Finding out which job crashes a worker, while the other jobs go on.

A job that was running in two crashes is a suspect, and is tried in a child process.
The child shares this worker's claim, runs the job and settles it. If the child
crashes and the worker lives, only that job can have done it. If both die, as in a container
that runs out of memory, the suspect is tried again while the worker runs nothing else.
"""

import logging
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from shop.brokers.claims import MAX_CRASHES
from shop.jobs.delivery import Delivery
from shop.jobs.outcomes import RELEASED, Outcome, retry
from shop.middleware.retries import not_attempted
from shop.worker.process.children import CUT, ENDED, STARTED, Child, Command

log = logging.getLogger("shop.worker")

MOST_TRIALS = 8
_STEP_BACK = 5.0
_NOT_STARTED = (
    "The job was running in two crashes of a worker, and no process could be started to try it "
    "alone. The worker's log says why."
)


class Trials:
    """Each suspect that is added is reported later, with an outcome."""

    def __init__(self, command: Command, orders: Mapping[str, Any]) -> None:
        self._command = command
        self._orders = orders
        self._waiting: deque[Delivery] = deque()
        self._children: dict[Delivery, Child] = {}
        self._has_told_them = False

    def __len__(self) -> int:
        return len(self._waiting) + len(self._children)

    def add(self, suspect: Delivery) -> None:
        if len(self) < MOST_TRIALS:
            self._waiting.append(suspect)
        else:
            suspect.end(retry(_STEP_BACK))

    @property
    def need_silence(self) -> bool:
        return any(each.claim.must_be_alone for each in (*self._waiting, *self._children))

    def advance(self, is_stopping: bool, other_jobs: int = 0) -> None:
        for suspect, child in list(self._children.items()):
            has_exited = child.process.poll() is not None
            if STARTED in child.words() and not suspect.started_at:
                suspect.started_at = suspect.called_at = time.monotonic()
            if child.is_silent:
                child.process.kill()
            if has_exited:
                del self._children[suspect]
                suspect.is_tried_apart = True
                suspect.end(_verdict(suspect, child, is_stopping))
                child.close()
        if is_stopping and not self._has_told_them:
            self._has_told_them = True
            for child in self._children.values():
                child.process.terminate()
        while is_stopping and self._waiting:
            self._waiting.pop().end(RELEASED)
        # One at a time, so that a quick job has ended before the next child needs its memory.
        is_ready = all(suspect.started_at for suspect in self._children)
        if self.need_silence:
            is_ready = not (self._children or other_jobs)
        if self._waiting and is_ready:
            self._start(self._waiting.popleft())

    def suspects(self) -> list[Delivery]:
        """From any thread, as is `cut_short`."""
        return list(self._children.copy())

    def cut_short(self) -> None:
        for child in self._children.copy().values():
            child.tell(CUT)

    def _start(self, suspect: Delivery) -> None:
        log.warning(
            "Job %s was running in two crashes, and is tried in a process of its own.", suspect
        )
        claim = suspect.claim
        trial = {"queue": suspect.queue.name, "row_id": claim.row_id, "token": claim.token}
        try:
            self._children[suspect] = Child(self._command, {**self._orders, "trial": trial})
        except OSError as error:
            log.error("No process could be started for job %s: %s.", suspect, error.strerror)
            suspect.end(not_attempted(suspect, _NOT_STARTED))


def _verdict(suspect: Delivery, child: Child, is_stopping: bool) -> Outcome:
    """It changes nothing if the child has settled the job, as the claim is then spent."""
    words, code = child.words(), child.process.returncode
    if ENDED in words or (is_stopping and STARTED not in words):
        return RELEASED
    if STARTED in words:
        log.error("The process that tried job %s crashed, with the code %d.", suspect, code)
        return retry(None, deaths=MAX_CRASHES)
    log.error("The process for job %s ended before it began, with the code %d.", suspect, code)
    return not_attempted(suspect, _NOT_STARTED)
