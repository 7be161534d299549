import pytest

import shop
from tests.support.jobs import Ping, work

MODULE = "tests.support.jobs"


def test_a_module_that_is_off_is_silent_and_its_jobs_can_be_replayed_later(sql_site):
    site = sql_site
    work.send("waiting")
    assert "1 of its jobs" in site.shop("module", "disable", MODULE).stdout

    assert {"name": MODULE, "enabled": False} in site.json("module", "list")
    assert shop.dispatch(Ping()).heard == []
    assert "tick" not in site.shop("schedule", "list").stdout
    site.shop("greet", code=2)
    with pytest.raises(shop.ShopError, match="module enable"):
        work.send("refused")
    site.drain()
    assert [(job["replayable"], "turned off" in job["reason"]) for job in site.failed()] == [
        (False, True)
    ]

    site.shop("module", "enable", MODULE)
    assert shop.dispatch(Ping()).heard == ["module"]
    assert "Hello" in site.shop("greet").stdout
    site.shop("failed", "replay", "--all", "--force")
    site.drain()
    assert site.keys() == ["waiting"]


@pytest.mark.parametrize(
    "alias",
    [
        "import shop\nmail_job = shop.actor(queue_name='async')",
        "import functools, shop\nmail_job = functools.partial(shop.actor)",
        "from shop import actor\ndef mail_job(function): return actor(function)",
        "from shop import actor as mail_job",
    ],
)
def test_a_file_whose_decorator_has_another_name_is_imported_and_a_script_is_not(site, alias):
    site.file("pack/__init__.py", "")
    site.file("pack/common.py", alias)
    site.file("pack/mails.py", "from pack.common import mail_job\n@mail_job\ndef greet(): ...\n")
    site.file("pack/script.py", "import functools\n@functools.cache\ndef main(): ...\nexit(3)")
    site.send("pack.mails.greet")
    site.drain(SHOP_MODULES="pack")
    assert site.failed() == []


def test_a_plain_dramatiq_actor_is_pointed_out(site):
    site.file("legacy.py", "import dramatiq\n\n@dramatiq.actor\ndef job(): ...\n")
    assert "shop.actor" in site.drain(SHOP_MODULES="legacy")


def test_a_module_that_cannot_be_loaded_gets_a_message(site):
    log = site.worker(SHOP_MODULES="absent").finish(1)
    assert '"absent" of SHOP_MODULES was not found' in log and "Traceback" not in log


def test_listeners_run_by_priority_and_may_change_stop_or_fail_the_event():
    class Checkout(shop.Event):
        def __init__(self, total):
            self.total = total

    shop.listen(Checkout, priority=-1)(lambda event: 1 / 0)
    shop.listen(Checkout)(lambda event: event.total > 10 and event.stop())
    shop.listen(Checkout, priority=1)(lambda event: setattr(event, "total", event.total * 2))

    assert shop.dispatch(Checkout(6)).total == 12
    with pytest.raises(ZeroDivisionError):
        shop.dispatch(Checkout(1))
