"""One Python peer, in a process of its own: `python -m benchmarks.peers NAME URL JOBS`."""

import asyncio
import json
import logging
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.stopwatch import Stopwatch, rate_of


def one_by_one(send, watch):
    return rate_of(watch.jobs, lambda: [send(number) for number in range(watch.jobs)])


async def one_by_one_awaited(send, watch):
    began = time.perf_counter()
    for number in range(watch.jobs):
        await send(number)
    return watch.jobs / (time.perf_counter() - began)


def dramatiq(url, watch):
    import dramatiq
    from dramatiq.brokers.rabbitmq import RabbitmqBroker
    from dramatiq.brokers.redis import RedisBroker

    server, _, queue = url.rpartition("/")
    broker = RedisBroker(url=server) if url.startswith("redis") else RabbitmqBroker(url=server)

    @dramatiq.actor(queue_name=queue, broker=broker)
    def job(number):
        watch.tick()

    sends = one_by_one(job.send, watch)
    (worker := dramatiq.Worker(broker)).start()
    watch.finished.wait()
    worker.stop()
    if url.startswith("amqp"):
        for ending in (".DQ", ".XQ"):
            broker.channel.queue_delete(queue + ending)
    return sends


def huey(url, watch):
    from huey import SqliteHuey

    queue = SqliteHuey(filename=url.removeprefix("sqlite:///"), fsync=True, results=False)
    sends = one_by_one(queue.task(name="job")(lambda number: watch.tick()), watch)
    for task in iter(queue.dequeue, None):
        queue.execute(task)
    return sends


async def procrastinate(url, watch):
    from procrastinate import App, PsycopgConnector

    app = App(connector=PsycopgConnector(conninfo=url))

    @app.task(name="job")
    async def job(number):
        watch.tick()

    async with app.open_async():
        await app.schema_manager.apply_schema_async()
        sends = await one_by_one_awaited(lambda number: job.defer_async(number=number), watch)
        await app.run_worker_async(concurrency=8, wait=False, delete_jobs="always")
    return sends


async def pgqueuer(url, watch, **options):
    import asyncpg
    from pgqueuer import AsyncpgDriver, Queries, QueueManager
    from pgqueuer.types import QueueExecutionMode

    queries = Queries(AsyncpgDriver(await asyncpg.connect(url)))
    await queries.install()
    manager = QueueManager(queries)

    @manager.entrypoint("job")
    async def job(_job):
        watch.tick()

    await queries.enqueue(["job"] * watch.jobs, [b"1"] * watch.jobs, [0] * watch.jobs)
    await manager.run(mode=QueueExecutionMode.drain, **options)


def dbos(url, watch):
    """Its workflows are called directly, which is faster than through its queue."""
    from dbos import DBOS

    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})

    @DBOS.step()
    def step():
        pass

    @DBOS.workflow()
    def job():
        for _ in range(5):
            step()
        watch.tick()

    DBOS.launch()
    in_eight_threads(lambda _: job(), watch)


def bare_threads(url, watch):
    """The work of a job, with no queue at all."""
    from benchmarks.flask_shop import make_app, restock

    app = make_app(url)

    def job(number):
        with app.app_context():
            restock(number)
        watch.tick()

    in_eight_threads(job, watch)


def in_eight_threads(job, watch):
    with ThreadPoolExecutor(8) as pool:
        shares = [range(first, watch.jobs, 8) for first in range(8)]
        list(pool.map(lambda share: [job(number) for number in share], shares))


PEERS = {
    "bare-threads": bare_threads,
    "dbos": dbos,
    "dramatiq": dramatiq,
    "huey": huey,
    "procrastinate": procrastinate,
    "pgqueuer": pgqueuer,
    "pgqueuer-100": partial(pgqueuer, batch_size=100),
}

if __name__ == "__main__":
    import uvloop

    logging.disable()
    name, url, jobs = sys.argv[1:]
    result = PEERS[name](url, watch := Stopwatch(int(jobs)))
    sends = uvloop.run(result) if asyncio.iscoroutine(result) else result
    print(json.dumps({"sends": sends, "jobs": watch.rate}), flush=True)
    # Some peers leave threads behind.
    os._exit(0)
