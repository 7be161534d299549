from contextlib import suppress

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

import shop
from shop.batches.rows import locked_by_others
from shop.batches.sweep import sweep_batches
from tests.support.jobs import heavy, unique, work
from tests.support.site import wait_until
from tests.support.steered import all_done, charge


def test_a_batch_in_a_transaction_exists_only_if_that_commits(sql_site):
    for label in ("rolled back", "committed"):
        with Session(sql_site.runtime.database.engine) as session:
            with shop.batch(then=all_done.message(label), using=session) as batch:
                work.send(label)
            if label == "committed":
                session.commit()
        assert (shop.find_batch(batch.id) is None) == (label == "rolled back")
    sql_site.drain()
    assert sql_site.keys() == sql_site.keys("then") == ["committed"]


def test_then_waits_for_jobs_whose_transaction_commits_after_the_block(sql_site):
    with Session(sql_site.runtime.database.engine) as session:
        with shop.batch(then=all_done.message("late")) as batch:
            work.using(session).send("a")
        assert shop.find_batch(batch.id).state == "open"
        session.commit()
    sql_site.drain()
    assert [each["counts"] for each in sql_site.ledger("then")] == [[1, 1, 0, 0]]


def test_what_its_jobs_send_is_not_part_of_it_and_nesting_is_refused(site):
    with shop.batch() as batch:
        charge.send(1, "raise")
        with pytest.raises(shop.ShopError, match="do not nest"), shop.batch():
            pass
    with pytest.raises(shop.ShopError, match=r"then=notify\.message"), shop.batch(then=all_done):
        pass
    site.drain()
    assert site.keys("refund") == [1] and shop.find_batch(batch.id).total == 1


def test_a_batch_that_stays_open_for_an_hour_after_its_last_send_is_cancelled_and_purged(
    sql_site, caplog
):
    site = sql_site
    with shop.batch(then=all_done.message("abandoned")) as batch:
        work.send("a")
        site.sql("UPDATE shop_batches SET last_sent_at = 1")
        sweep_batches(site.runtime)
        assert shop.find_batch(batch.id).state == "open"
        site.sql("UPDATE shop_jobs SET queued_at = 1")
        sweep_batches(site.runtime)
        with pytest.raises(shop.ShopError, match="takes no more"):
            work.send("b")
    assert shop.find_batch(batch.id) == shop.Batch(batch.id, "cancelled", 1, 0, 0, 1)
    assert site.stats()["waiting"] == 0 and f"Batch {batch.id} is cancelled" in caplog.text

    site.sql("UPDATE shop_batches SET ended_at = 1")
    site.shop("schedule", "run", "maintenance-purge")
    assert shop.find_batch(batch.id) is None


@pytest.mark.parametrize("database", ["postgresql", "mysql"])
@pytest.mark.parametrize("how", ["", "refuse"])
def test_a_locked_batch_holds_up_only_its_own_jobs(make_site, database, how):
    site = make_site(database)
    with shop.batch(then=all_done.message("at last")) as batch:
        work.send_many([("member", how)] * 10)
        heavy.send("member", how)
    with site.runtime.database.write() as connection:
        locked_by_others(connection, [batch.id])
        site.worker("--threads", "2")
        site.wait_for(11)
        work.send_many([("other", ""), ("other", "refuse")])
        heavy.send("other")
        site.wait_for(14)
        wait_until(lambda: site.sql("SELECT count(*) FROM shop_jobs") == [(11,)])
    site.wait_for(1, "then")
    assert len(site.keys()) == 14


def test_with_no_queue_then_runs_when_the_block_ends(inline_site):
    inline_site.configure(DATABASE_URL="sqlite:///absent.db")
    with shop.batch(then=all_done.message("at once")):
        work.send("a")
        with pytest.raises(shop.UnrecoverableError):
            work.send("b", "refuse")
    assert [each["counts"] for each in inline_site.ledger("then")] == [[2, 1, 1, 0]]


@pytest.mark.parametrize("open_owner", [Session, sa.Engine.connect])
@pytest.mark.parametrize("raises", [False, True])
def test_a_later_rollback_undoes_neither_the_seal_nor_the_cancel(site, open_owner, raises):
    with open_owner(site.runtime.database.engine) as owner, suppress(KeyError):  # noqa: SIM117
        with shop.batch(using=owner) as batch:
            work.send("committed")
            owner.commit()
            work.send("rolled back")
            if raises:
                raise KeyError
    found = shop.find_batch(batch.id)
    assert (found.state, found.total) == ("cancelled" if raises else "running", 1)


def test_a_unique_job_stands_for_no_equal_of_another_batch(sql_site):
    unique.send("a")
    with shop.batch(then=unique.message("a")):
        pass
    with shop.batch():
        unique.send_many([("a",), ("a",)])
    sql_site.drain("--threads", "1")
    assert sql_site.keys() == ["a", "a", "a"]
