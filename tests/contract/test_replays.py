from concurrent.futures import ThreadPoolExecutor

import pytest

import shop
from shop.brokers.claims import Outgoing
from shop.failed.listing import Selection
from shop.failed.replay import Replay, replay_jobs
from tests.support.jobs import other, work


def test_racing_replays_queue_each_job_once_on_its_own_queue(site):
    other.send_many((str(number), "refuse") for number in range(30))
    site.drain()
    site.file("mended", "")

    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(lambda _: replay_jobs(site.runtime, Selection()), range(4)))

    assert sum(each[Replay.QUEUED] for each in outcomes) == site.stats("other")["waiting"] == 30
    site.drain()
    assert len(site.keys("end")) == 30 and site.failed() == []


def test_a_job_exists_if_and_only_if_its_transaction_commits(site):
    with shop.transaction():
        work.send("committed")
        work.send_many([("many",)])
        with pytest.raises(KeyError), shop.transaction():
            work.send("savepoint")
            raise KeyError
        assert site.stats()["waiting"] == 0
    with pytest.raises(KeyError), shop.transaction():
        work.send("rolled back")
        raise KeyError

    assert site.stats()["waiting"] == 2
    site.drain()
    assert sorted(site.keys()) == ["committed", "many"]


def test_a_copy_from_a_broker_is_listed_once_even_after_a_replay(broker_site):
    site, job = broker_site, work.send("copied", "refuse")
    queues = site.runtime.queues

    def failed_after_a_copy():
        queues.send(queues.named("async"), [Outgoing(job.message_id, job.encode())])
        site.drain()
        return len(site.failed())

    site.drain()
    assert failed_after_a_copy() == 1
    site.shop("failed", "replay", "--all", "--force")
    assert failed_after_a_copy() == 1
