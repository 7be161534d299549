"""Jobs that have simply succeeded are settled together, and fenced like any other."""

import time

import shop
from shop.brokers.claims import Line
from shop.jobs.delivery import Delivery
from shop.jobs.outcomes import RELEASED, REMEMBERED, SUCCESS
from shop.worker.settling import settle
from tests.support.jobs import work


def test_a_lost_job_among_them_is_left_to_its_new_holder(sql_site):
    runtime = sql_site.runtime
    ids = [work.send(each).message_id for each in ("remembered", "forgotten", "lost")]
    queue, moment = runtime.queues.named("async"), time.monotonic()
    claims = runtime.queues.sql.subscribe([queue]).take(queue, Line(), 3)
    held = [
        Delivery(claim, queue, started_at=moment - 5, ended_at=moment - 2, outcome=outcome)
        for claim, outcome in zip(claims, (REMEMBERED, SUCCESS, REMEMBERED), strict=True)
    ]
    sql_site.sql("UPDATE shop_jobs SET token = 7 WHERE job_id = :id", id=ids[2])

    assert settle(runtime, runtime.worker_database, held) == []

    assert [each.outcome for each in held] == [REMEMBERED, SUCCESS, RELEASED]
    remembered, forgotten, lost = map(shop.find_job, ids)
    assert (remembered.state, forgotten, lost.state) == ("done", None, "running")
    assert round((remembered.ended_at - remembered.started_at).total_seconds()) == 3
    assert sql_site.sql("SELECT job_id FROM shop_job_records") == [(ids[0],)]
