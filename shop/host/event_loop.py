"""The one event loop on which a process runs its `async def` actors.

A job's own thread waits for its coroutine, so `--threads` bounds these jobs as it does
the others. The loop outlives them, so they can share a client that is bound to it.
"""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from shop.db.after_commit import Callback, call_all
from shop.host.run import Run, current_run
from shop.host.sessions import close_scoped_sessions
from shop.host.time_limits import Interrupter, Interruption

# Made on demand. A small pool would deadlock on jobs that wait in it for other jobs.
_MOST_THREADS = 1000


@dataclass
class _Awaited:
    """One job's coroutine."""

    result: object = None
    error: BaseException | None = None
    is_over: bool = False
    limit: asyncio.Timeout | None = None
    calls_in_threads: set[Future[Any]] = field(default_factory=set)
    afterwards: list[Callback] = field(default_factory=list)

    def expire(self) -> None:
        if self.limit and not (self.is_over or self.limit.expired()):
            self.limit.reschedule(0)


_awaited: ContextVar[_Awaited | None] = ContextVar("shop.awaited", default=None)


class _Threads(ThreadPoolExecutor):
    """Behind `asyncio.to_thread`. All jobs share them, so none may keep a scoped Session."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = super().submit(_then_close_sessions, partial(fn, *args, **kwargs))
        if awaited := _awaited.get():
            awaited.calls_in_threads.add(future)
            future.add_done_callback(awaited.calls_in_threads.discard)
        return future


def _then_close_sessions(call: Callback) -> object:
    try:
        return call()
    finally:
        close_scoped_sessions()


class _LoopThread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="shop-event-loop", daemon=True)
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(_Threads(_MOST_THREADS, "shop-to-thread"))
        self.jobs: dict[asyncio.Task[Any] | None, Run] = {}

    def run(self) -> None:
        while True:
            # A task that calls sys.exit() stops the loop, under every other job.
            with suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()

    async def await_job(
        self, awaitable: Awaitable[object], interrupter: Interrupter, awaited: _Awaited
    ) -> None:
        _awaited.set(awaited)
        self.jobs[asyncio.current_task()] = current_run()
        limit = asyncio.timeout(0 if interrupter.has_fired else None)
        try:
            try:
                async with limit:
                    awaited.limit = limit
                    awaited.result = await awaitable
            except Exception as error:
                if limit.expired():
                    raise Interruption from error
                raise
        except BaseException as error:
            awaited.error = error
        awaited.is_over = True
        del self.jobs[asyncio.current_task()]
        if not self.jobs:
            close_scoped_sessions()


# By process id, since a fork leaves the thread behind.
_threads: dict[int, _LoopThread] = {}


def _loop_thread() -> _LoopThread:
    if (thread := _threads.get(os.getpid())) is None:
        mine = _LoopThread()
        if (thread := _threads.setdefault(os.getpid(), mine)) is mine:
            mine.start()
        else:
            mine.loop.close()
    return thread


def is_on_the_loop() -> bool:
    return bool(_threads) and type(threading.current_thread()) is _LoopThread


def run_that_blocks_the_loop() -> Run | None:
    """From another thread. The other async jobs cannot move meanwhile, and are not to blame."""
    if (thread := _threads.get(os.getpid())) is None:
        return None
    thread.loop.call_soon_threadsafe((turned := threading.Event()).set)
    return None if turned.wait(1) else thread.jobs.get(asyncio.current_task(thread.loop))


def await_on_the_loop(awaitable: Awaitable[object], interrupter: Interrupter) -> object:
    """It sees a copy of the caller's context variables, and the interrupter cancels it."""
    thread, awaited = _loop_thread(), _Awaited()
    interrupter.cancel = partial(thread.loop.call_soon_threadsafe, awaited.expire)
    task = asyncio.run_coroutine_threadsafe(
        thread.await_job(awaitable, interrupter, awaited), thread.loop
    )
    try:
        task.result()
    except BaseException:
        task.cancel()
        raise
    if isinstance(awaited.error, Interruption):
        # A thread cannot be cancelled, and the retry must not start beside it.
        wait(awaited.calls_in_threads.copy())
    try:
        call_all(awaited.afterwards)
    finally:
        if awaited.error is not None:
            raise awaited.error
    return awaited.result


def off_the_loop(callback: Callback) -> None:
    """From the loop: call it once this job's coroutine has ended, in the job's own thread."""
    awaited = _awaited.get()
    if awaited and not awaited.is_over:
        awaited.afterwards.append(callback)
    else:
        # From a task that has outlived its job.
        asyncio.ensure_future(asyncio.to_thread(callback))  # noqa: RUF006 (the executor keeps it)
