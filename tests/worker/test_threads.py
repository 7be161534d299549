from unittest.mock import Mock

from shop.brokers.claims import Claim
from shop.jobs.delivery import Delivery
from shop.middleware.chain import Chain
from shop.records.stored_tracker import WorkerState
from shop.worker.threads import JobThread
from tests.support.jobs import work


def test_a_job_that_waits_to_be_settled_keeps_its_id_and_not_its_arguments(site):
    runtime, message = site.runtime, work.message("order 7")
    delivery = Delivery(Claim(message.encode(), 1), runtime.queues.named("async"))
    buffer = Mock(take=Mock(side_effect=[delivery, None]))

    JobThread(runtime, buffer, Chain(runtime, WorkerState(runtime.switch_cache))).run()

    assert site.keys("end") == ["order 7"] and message.message_id in str(delivery)
    assert "order 7" not in repr([delivery.job.envelope.args, delivery.job.call])
