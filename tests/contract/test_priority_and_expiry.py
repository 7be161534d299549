from datetime import UTC, datetime, timedelta

import shop
from shop import find_job
from shop.brokers.claims import HIGH, NORMAL
from tests.support.jobs import paired, work
from tests.support.site import wait_until
from tests.support.steered import all_done, in_turn, two_each

MOMENT = timedelta(milliseconds=1)


def test_a_due_job_starts_before_every_job_of_a_lower_priority(site):
    work.send_many(3 * [("low",)], priority="low")
    work.send_many(20 * [("normal",)])
    work.send_with_options(args=("later",), priority="high", delay=timedelta(hours=1))
    paired.send_with_options(args=("high",), priority="high")
    work.send_many(2 * [("high",)], priority="HIGH")
    site.drain("--threads", "1")
    assert site.keys() == 3 * ["high"] + 20 * ["normal"] + 3 * ["low"]


def test_high_jobs_that_are_too_many_for_one_claim_still_come_first(site):
    site.declare("""
        from shop.worker import buffer
        buffer.MOST_AT_ONCE, add = 2, buffer.JobBuffer.add

        def note_and_add(self, deliveries):
            for each in deliveries:
                note("claimed", each.claim.priority)
            add(self, deliveries)

        buffer.JobBuffer.add = note_and_add

        @shop.actor
        def job(): ...
    """)
    site.run("job.send_many(6 * [()]); job.send_many(6 * [()], priority='high')")
    site.drain()
    assert site.keys("claimed") == 6 * [HIGH] + 6 * [NORMAL]


def test_a_high_job_passes_the_backlog_of_a_busy_worker(site):
    work.send_many(1000 * [("thumbnail", "sleep", 0.05)])
    site.worker("--threads", "1")
    site.wait_for(3)
    job_id = work.send_with_options(args=("mail",), priority="high").message_id
    wait_until(lambda: site.keys().count("mail"))
    assert site.keys().index("mail") < 500 and find_job(job_id).priority == "high"


def test_order_by_key_comes_before_priority_which_outlasts_a_replay(site):
    in_turn.send_with_options(args=(1, 1, "refuse"), priority="low")
    in_turn.send_with_options(args=(1, 2), priority="high")
    site.drain()
    site.file("mended", "")
    site.shop("failed", "replay", "--all", "--force")
    assert sorted(job["priority"] for job in site.json("jobs", "list")) == ["high", "low"]
    site.drain()
    assert site.keys() == [[1, 1], [1, 1], [1, 2]]


def test_a_high_job_takes_its_keys_next_free_place(site):
    two_each.send_many(100 * [("north", 0.05)], priority="low")
    site.worker()
    site.wait_for(3)
    urgent = two_each.send_with_options(args=("north",), priority="high").message_id
    wait_until(lambda: find_job(urgent).state == "done")
    assert len(site.keys()) < 90


def test_a_replay_leaves_an_expired_job_among_the_failed(site):
    work.send_with_options(args=("a", "refuse"), expires=timedelta(hours=1))
    site.drain()
    site.sql("UPDATE shop_failed_jobs SET expires_at = expires_at - 3600")
    assert "expired" in site.shop("failed", "replay", "1", "--force", code=1).output
    assert len(site.failed()) == 1


def test_an_expired_job_is_cancelled_and_its_key_and_its_batch_move_on(site):
    with shop.batch(then=all_done.message("texts")):
        late = in_turn.send_with_options(args=(1, 1), expires=MOMENT).message_id
        in_turn.send_with_options(args=(1, 2), expires=timedelta(hours=1))
    work.send_many(10 * [("late",)], expires=datetime.now(UTC))
    site.drain()

    assert site.keys() == [[1, 2]] and site.ledger("then")[0]["counts"] == [2, 1, 0, 1]
    found = find_job(late)
    assert (found.state, found.attempts) == ("cancelled", 0) and "expired" in found.reason
    doctor = site.shop("doctor", code=None).output
    assert "tests.work have expired within the last hour: 10" in doctor
    assert "in_turn have expired" not in doctor


def test_a_job_that_expires_while_it_waits_for_a_retry_does_not_wait_for_its_time(site):
    sent = work.send_with_options(args=("a", "later", 3600), expires=timedelta(hours=1))
    worker = site.worker()
    wait_until(lambda: find_job(sent.message_id).state == "delayed")
    site.sql("UPDATE shop_jobs SET expires_at = expires_at - 3600")
    wait_until(lambda: find_job(sent.message_id).state == "cancelled")
    assert site.keys() == ["a"] and site.failed() == []
    wait_until(lambda: "1 job(s) of tests.work have expired" in worker.log)
