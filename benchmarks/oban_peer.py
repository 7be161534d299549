"""Oban for Python, which needs Python 3.12: `python -m benchmarks.oban_peer URL JOBS`."""

import asyncio
import json
import os
import sys

import oban
import uvloop
from oban.schema import install

from benchmarks.stopwatch import Stopwatch

AT_ONCE = 500
url, watch = sys.argv[1], Stopwatch(int(sys.argv[2]))


@oban.worker(queue="default")
class Empty:
    async def process(self, job):
        watch.tick()


async def drain():
    await install(pool := await oban.Oban.create_pool(url))
    queue = oban.Oban(pool=pool, queues={"default": AT_ONCE})
    await queue.enqueue_many([Empty.new({"number": each}) for each in range(watch.jobs)])
    await queue.start()
    await asyncio.to_thread(watch.finished.wait)
    print(json.dumps({"jobs": watch.rate}), flush=True)
    os._exit(0)


uvloop.run(drain())
