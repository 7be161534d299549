from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

import shop
from shop import cancel_job, find_job
from tests.support.jobs import work
from tests.support.site import wait_until
from tests.support.steered import count_up, remind, report_progress, total


def test_a_cancel_follows_its_transaction(site):
    kept, plain = total.send(1), work.send_with_options(args=("a",), delay=60_000)
    with pytest.raises(KeyError), shop.transaction():
        assert cancel_job(kept.message_id)
        raise KeyError
    assert find_job(kept.message_id).state == "waiting"

    with shop.transaction() as session:
        assert cancel_job(kept.message_id) and cancel_job(plain.message_id, using=session)
    assert find_job(kept.message_id).state == "cancelled" and not cancel_job(kept.message_id)
    assert site.sql("SELECT count(*) FROM shop_jobs") == [(0,)]


def test_a_cancel_and_a_start_never_both_win(site):
    site.ready_worker()
    with shop.transaction():
        ids = {number: total.send(number).message_id for number in range(1, 151)}
    with ThreadPoolExecutor(3) as pool:
        answers = dict(zip(ids, pool.map(cancel_job, ids.values()), strict=True))
    wait_until(lambda: site.sql("SELECT count(*) FROM shop_jobs") == [(0,)])

    assert sorted(site.keys()) == [number for number, won in answers.items() if not won]


def test_a_running_job_is_asked_to_stop_and_ends_at_a_checkpoint_or_a_progress_call(site):
    counter = site.make_counter()
    reporting = report_progress.send().message_id
    counting = count_up.send(5, {1: "wait"}).message_id
    worker = site.worker()
    site.wait_for(1, "waiting")
    assert not cancel_job(counting)
    wait_until(lambda: find_job(reporting).progress)
    assert not cancel_job(reporting)
    wait_until(lambda: find_job(reporting).state == "cancelled")
    site.file("go-on", "")
    wait_until(lambda: worker.log.count("is cancelled") == 2)

    assert counter() == 1 and site.keys("end") == [] and site.failed() == []


def test_a_reminder_is_pushed_back_and_cancelled_by_its_key(site):
    at = datetime.now(UTC) + timedelta(hours=1)
    first = remind.send(1, "first")
    second = remind.send_with_options(args=(1, "second"), at=at, replace=True)
    remind.send_many([(2,), (2,), (3,)])
    assert remind.cancel(cart_id=2) == 2
    site.drain()

    assert site.keys() == [3] and find_job(first.message_id).state == "cancelled"
    assert find_job(second.message_id).due_at == at
