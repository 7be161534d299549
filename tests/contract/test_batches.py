import pytest

import shop
from tests.contract.test_keys import keep_alive
from tests.support.jobs import work
from tests.support.steered import all_done, in_turn


def counts_told(site):
    return [each["counts"] for each in site.ledger("then")]


def test_then_is_sent_once_when_all_have_ended_and_a_replay_corrects_the_counts(site):
    site.ready_worker()
    with shop.batch(then=all_done.message("thumbnails")) as batch:
        work.send("first")
        site.wait_for(1, "end")
        with shop.transaction():
            work.send_many((str(number),) for number in range(60))
        work.send("corrupt", "refuse")
        in_turn.send(1, 1, "die")
        assert shop.cancel_job(work.send_with_options(args=("late",), delay=600_000).message_id)
        assert shop.find_batch(batch.id).state == "open" and site.keys("then") == []
    keep_alive(site, 2, lambda: site.keys("then"))
    assert counts_told(site) == [[64, 62, 1, 1]]

    site.file("mended", "")
    site.shop("failed", "replay", "--all", "--force")
    keep_alive(site, 1, lambda: shop.find_batch(batch.id).done == 63)
    assert shop.find_batch(batch.id) == shop.Batch(batch.id, "done", 64, 63, 0, 1)
    assert len(counts_told(site)) == 1


def test_an_empty_batch_sends_then_and_a_cancelled_one_never(site):
    with shop.batch(then=all_done.message("empty")):
        pass
    with pytest.raises(KeyError), shop.batch(then=all_done.message("raised")) as raised:
        work.send("a")
        raise KeyError
    with shop.batch(then=all_done.message("cancelled")) as cancelled:
        work.send_many([("b",), ("c",)])
    assert shop.cancel_batch(cancelled.id) and not shop.cancel_batch(cancelled.id)
    site.drain()

    assert site.keys("then") == ["empty"] and site.keys() == []
    assert shop.find_batch(raised.id) == shop.Batch(raised.id, "cancelled", 1, 0, 0, 1)
