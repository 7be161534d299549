"""The body of every measured job, ours or a peer's: it counts, and times the first to the last."""

import itertools
import threading
import time


class Stopwatch:
    def __init__(self, jobs):
        self.jobs = jobs
        self.finished = threading.Event()
        self._counter = itertools.count(1)

    def tick(self):
        number = next(self._counter)
        if number == 1:
            self._first = time.perf_counter()
        if number == self.jobs:
            self.rate = (self.jobs - 1) / (time.perf_counter() - self._first)
            self.finished.set()
            return True
        return False


def rate_of(count, action):
    began = time.perf_counter()
    action()
    return count / (time.perf_counter() - began)
