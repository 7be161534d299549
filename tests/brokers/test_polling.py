from shop.brokers.claims import Line
from shop.brokers.sql import claiming, polling
from shop.brokers.sql.polling import QueuePoller
from tests.support.jobs import work


def test_while_looks_are_slow_a_late_commit_waits_for_the_next_full_look(sql_site, monkeypatch):
    database, poller = sql_site.runtime.database, QueuePoller(["async"])
    terms = sql_site.runtime.queues.named("async").terms
    monkeypatch.setattr(polling, "_SLOW", -100)
    monkeypatch.setattr(polling, "_LONGEST_REST", 600)
    monkeypatch.setattr(polling, "_SHORTEST_REST", 600)
    assert poller.poll(database)["async"] == ([], False, True)

    work.send("late")
    sql_site.sql("UPDATE shop_jobs SET available_at = available_at - 100")
    assert poller.poll(database)["async"] == ([], False, False)
    work.send("in time")
    assert poller.poll(database)["async"].due == [Line()]
    with database.write() as connection:
        claims = claiming.claim_due(
            connection, "async", 9, terms, Line(), poller.not_before("async", Line())
        )
    assert [claim.row_id for claim in claims] == [2]

    poller._next_full_look = 1
    assert poller.poll(database)["async"].due == [Line()]
    assert (
        poller.not_before("async", Line())
        == sql_site.sql("SELECT min(available_at) FROM shop_jobs")[0][0]
    )


def test_while_looks_are_quick_every_claim_starts_at_the_head_of_the_queue(site, monkeypatch):
    monkeypatch.setattr(polling, "_SLOW", 100)
    poller = QueuePoller(["async"])
    work.send("a")
    for _ in range(3):
        assert poller.poll(site.runtime.database)["async"].due == [Line()]
    assert poller.not_before("async", Line()) == 0
