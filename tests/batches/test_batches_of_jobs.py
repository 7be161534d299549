"""A batch that a job fills page by page, each with its checkpoint."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

import shop
from shop.batches.sweep import sweep_batches
from tests.support.ledger import note
from tests.support.steered import all_done, fan_out, thumb


def thens(site):
    return [(each["key"], each["counts"][0]) for each in site.ledger("then")]


@pytest.mark.parametrize("mishap", ["restart", "fail", "snooze", "die"])
@pytest.mark.parametrize("page", [2, "after the block"])
def test_it_outlasts_a_mishap_of_its_job_and_sends_then_once(site, mishap, page):
    fan_out.send(mishap, str(page))
    site.worker("--processes", "1")
    site.wait_for(1, "end")
    site.wait_for(1, "then")
    site.drain()

    # A job of the batch may have died with the worker, and run again.
    assert set(site.keys("thumb")) == set(range(12)) and thens(site) == [("all", 12)]
    assert len(site.keys()) == 2 and len(set(site.keys("batch"))) == 1


@pytest.fixture
def failed(sql_site):
    """The owner, and its batch, whose jobs are delayed."""
    job_id = fan_out.send("refuse", "2", delay=600_000).message_id
    sql_site.drain()
    return job_id, sql_site.keys("batch")[0]


def test_it_waits_while_its_job_is_failed_and_goes_on_with_the_replay(sql_site, failed):
    sql_site.sql("UPDATE shop_batches SET last_sent_at = 1")
    sql_site.sql("UPDATE shop_jobs SET queued_at = 1")
    sweep_batches(sql_site.runtime)
    assert shop.find_batch(failed[1]).state == "open"

    sql_site.shop("failed", "replay", failed[0], "--force")
    sql_site.drain()
    found = shop.find_batch(failed[1])
    assert (found.state, found.total) == ("running", 12)


@pytest.mark.parametrize("how", ["remove", "purge", "cancel", "vanish"])
def test_it_is_cancelled_with_its_job_and_the_log_says_so(sql_site, failed, how, caplog):
    site, (job_id, batch_id) = sql_site, failed
    if how == "cancel":
        site.shop("failed", "replay", job_id, "--force")
        assert shop.cancel_job(job_id)
    elif how == "vanish":
        site.sql("DELETE FROM shop_failed_jobs")
        site.sql("UPDATE shop_batches SET last_sent_at = 1")
        site.sql("UPDATE shop_jobs SET queued_at = 1")
        sweep_batches(site.runtime)
    else:
        arguments = {"remove": (job_id, "--force"), "purge": ("--older-than", 0)}[how]
        site.shop("failed", how, *arguments)

    assert shop.find_batch(batch_id) == shop.Batch(batch_id, "cancelled", 6, 0, 0, 6)
    assert f"Batch {batch_id} is cancelled" in caplog.text


def test_a_running_job_that_is_cancelled_takes_a_batch_of_any_size_with_it(sql_site):
    site, job_id = sql_site, fan_out.send("wait", "2", size=1500, delay=600_000).message_id
    worker = site.worker("--until-empty")
    site.wait_for(1, "waiting")
    assert not shop.cancel_job(job_id)
    site.file("go-on", "")
    assert "is cancelled with its waiting jobs" in worker.finish()
    sweep_batches(site.runtime)

    found = shop.find_batch(site.keys("batch")[0])
    assert (found.state, found.cancelled, site.stats()["delayed"]) == ("cancelled", 4500, 0)


def _pages(job, part):
    at, page = job.cursor or (0, 0)
    for number in range(page if at == part else 0, 2) if at <= part else ():
        with shop.transaction():
            thumb.send(part * 2 + number)
            job.checkpoint((part, number + 1))


@shop.actor
def in_parts(labels: list[str], skips_ended_parts: bool):
    job = shop.current_job()
    for part, label in enumerate(labels):
        if not (skips_ended_parts and (job.cursor or (0, 0)) >= (part, 3)):
            with shop.batch(then=all_done.message(label)):
                _pages(job, part)
            if skips_ended_parts:
                job.checkpoint((part, 3))


@pytest.mark.parametrize(("labels", "skips"), [("abc", False), ("abc", True), ("aaa", True)])
def test_each_batch_of_one_job_sends_its_own_then(inline_site, jobs, labels, skips):
    inline_site.configure(SHOP_MODULES=f"tests.support.steered,{__name__}")
    in_parts.send(list(labels), skips)
    jobs.drain(interrupt=True)

    assert sorted(inline_site.keys("thumb")) == list(range(6))
    assert Counter(thens(inline_site)) == Counter((label, 2) for label in labels)


@shop.actor
def gives_up_half_way():
    with suppress(KeyError), shop.batch(then=all_done.message("half")):
        thumb.send(1)
        shop.current_job().checkpoint(1)
        raise KeyError


@shop.actor
def rolls_its_last_page_back():
    job = shop.current_job()
    with shop.transaction() as session:
        with shop.batch(then=all_done.message("both")) as batch:
            for page in range(job.cursor or 0, 2):
                session.commit()
                thumb.send(page)
                job.checkpoint(page + 1)
        if not Path("tried").exists():
            Path("tried").touch()
            raise KeyError
    note("batch", batch.id)


@pytest.mark.parametrize(
    ("actor", "then"), [(gives_up_half_way, ("half", 1)), (rolls_its_last_page_back, ("both", 2))]
)
def test_it_closes_when_its_job_succeeds_and_not_at_a_rollback(sql_site, actor, then):
    sql_site.configure(SHOP_MODULES=f"tests.support.steered,{__name__}")
    actor.send()
    sql_site.worker()
    sql_site.wait_for(1, "then")

    assert thens(sql_site) == [then]
