import asyncio
import functools
import time
from datetime import timedelta

import pytest
from flask import g
from sqlalchemy.orm import scoped_session, sessionmaker

import shop

seen = []
Scoped = scoped_session(sessionmaker())


@pytest.fixture(autouse=True)
def _this_file_is_the_module(monkeypatch):
    monkeypatch.setenv("SHOP_MODULES", __name__)
    seen.clear()


def traced(function):
    @functools.wraps(function)
    def call(*args, **kwargs):
        return function(*args, **kwargs)

    return call


@shop.actor
@traced
async def decorated(key: str):
    await asyncio.sleep(0)
    seen.append((key, list(g), shop.current_job().attempt))


def test_an_async_actor_under_a_decorator_is_awaited_in_the_jobs_context():
    decorated.send("a")
    assert seen == [("a", [], 1)]


def test_a_decorated_generator_or_async_listener_is_not_taken_for_done():
    class Saved(shop.Event):
        pass

    @shop.actor
    @traced
    def generator():
        yield

    @shop.listen(Saved)
    @traced
    async def listener(event): ...

    with pytest.raises(shop.ShopError, match="it is a generator"):
        generator.send()
    with pytest.raises(shop.ShopError, match="it is async"):
        shop.dispatch(Saved())


@shop.actor
async def count_down(left: int, from_a_thread: bool):
    seen.append(left)
    if left and from_a_thread:
        await asyncio.to_thread(count_down.send, left - 1, True)
    elif left:
        count_down.send(left - 1, False)


@pytest.mark.parametrize("from_a_thread", [False, True])
def test_with_no_queue_one_that_sends_another_does_not_deadlock(from_a_thread):
    count_down.send(40, from_a_thread)
    assert seen == list(range(40, -1, -1))


def write():
    with shop.transaction():
        seen.append("written")


@shop.actor
async def use_the_database():
    await asyncio.to_thread(write)
    write()


def test_a_transaction_works_in_a_thread_and_is_refused_on_the_loop(jobs):
    use_the_database.send()
    jobs.drain(may_fail=True)
    assert seen == ["written"] and "asyncio.to_thread" in jobs.failed[0].reason


@shop.actor(time_limit=timedelta(seconds=0.05))
async def outstay():
    try:
        await asyncio.to_thread(lambda: (time.sleep(0.3), seen.append("the thread ended")))
    except asyncio.CancelledError:
        seen.append("cancelled")
        raise


def test_a_time_limit_cancels_the_coroutine_and_waits_for_its_thread():
    with pytest.raises(shop.UserFacingError, match="time limit"):
        outstay.send()
    assert sorted(seen) == ["cancelled", "the thread ended"]


def meddle():
    seen.append(dict(Scoped().info))
    Scoped().info["left behind"] = True


@shop.actor
async def meddle_twice():
    meddle()
    await asyncio.to_thread(meddle)


def test_no_scoped_session_stays_on_the_loop_or_in_its_threads():
    meddle_twice.send_many([(), (), ()])
    assert seen == [{}] * 6


def test_in_a_worker_jobs_overlap_on_one_loop_share_a_client_and_survive_an_exit(site, web):
    site.declare(f"""
        import asyncio, httpx, sys
        client = httpx.AsyncClient()
        both = asyncio.Barrier(2)

        @shop.actor
        async def fetch():
            await both.wait()
            note("fetched", (await client.get("http://{web.address}/")).status_code)

        async def leave():
            sys.exit()

        @shop.actor(retry_delays=[])
        async def leave_from_a_task():
            await asyncio.create_task(leave())
    """)
    site.send("host.leave_from_a_task")
    for _ in range(6):
        site.send("host.fetch")
    site.drain("--threads", "2")

    assert site.keys("fetched") == [200] * 6
    assert [job["actor"] for job in site.failed()] == ["host.leave_from_a_task"]
