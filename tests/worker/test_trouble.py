import time

from shop.errors import Unavailable
from shop.worker.trouble import SourceTrouble
from tests.support.ledger import SECRET


def test_an_outage_is_named_each_minute_and_a_bug_without_its_text(caplog, monkeypatch):
    trouble = SourceTrouble("the database")
    for moment in (1, 30, 62):
        monkeypatch.setattr(time, "monotonic", lambda moment=moment: moment)
        trouble.note("take", Unavailable("It is full."))
    assert caplog.messages == 2 * ["Waiting for the database: It is full."]
    assert trouble.seconds() == 61 and not trouble.is_a_lasting_bug()

    trouble.note("take", KeyError(SECRET))
    assert "KeyError" in caplog.messages[2] and SECRET not in caplog.text
    trouble.clear("take")
    assert not trouble


def test_a_bug_in_a_source_stops_the_worker_and_is_not_called_an_outage(site):
    site.declare("""
        from shop.worker import trouble
        from shop.brokers.sql.polling import QueuePoller
        QueuePoller.poll, trouble._BUG_TOLERATED_FOR = None, 0.5
    """)
    log = site.worker().finish(1)
    assert "unexpected TypeError" in log and "Waiting for" not in log
