"""Keys across a deployment, with real workers. The simulation draws many more such cases."""

import pytest

from tests.support.site import wait_until

ERP = """
from datetime import timedelta

@shop.actor(in_order=["order_id"], %(options)s)
def tell_erp(order_id: int, step: int):
    if step == 0 and not Path("mended").exists():
        raise shop.UnrecoverableError
    note("end", step)
"""


def deploy(site, options):
    site.declare(ERP % {"options": options}, PYTHONDONTWRITEBYTECODE="1")


@pytest.mark.parametrize(
    "after",
    ['actor_name="new", aliases=["old"], queue_name="other"', 'actor_name="old"'],
    ids=["renamed", "moved off a queue that is gone"],
)
def test_jobs_keep_their_order_behind_a_failed_one(any_site, after):
    site = any_site
    deploy(site, 'actor_name="old", queue_name="other"')
    site.run("for step in range(3): tell_erp.send(1, step)")
    site.drain()
    deploy(site, after)
    site.run("tell_erp.send(1, 3)")
    site.drain()
    assert site.keys("end") == []

    site.file("mended", "")
    site.command("failed", "replay", "--all", "--force").finish()
    site.drain()
    assert site.keys("end") == [0, 1, 2, 3]


def test_a_job_that_an_earlier_worker_cannot_read_keeps_its_turn(sql_site):
    site = sql_site
    site.file("mended", "")
    site.declare("")
    earlier = site.ready_worker()
    deploy(site, "")
    site.run("tell_erp.send(1, 0)")
    wait_until(site.failed)
    earlier.stop()
    site.run("tell_erp.send(1, 1)")
    site.drain()

    assert site.keys("end") == [0, 1]


def test_the_purge_spares_a_failed_job_for_which_others_wait(site):
    deploy(site, "")
    site.run("tell_erp.send_many([(1, 0), (1, 1), (2, 0)])")
    site.drain()

    assert "Removed: 1." in site.shop("failed", "purge", "--older-than", 0).output
    site.drain()
    assert len(site.failed()) == 1 and site.keys("end") == []


def test_jobs_under_a_known_queues_other_name_are_left_to_their_shop(site):
    deploy(site, "")
    site.run("tell_erp.send(1, 1)", MESSENGER_TRANSPORT_DSN="sql://default?queue_name=staging")
    site.drain()

    assert site.sql("SELECT queue FROM shop_jobs") == [("staging",)]


WITH_A_SCHEMA = """
from marshmallow import Schema, fields

@shop.actor(schema=Schema.from_dict({"key": fields.Int(), "turn": fields.Int()}), %s)
def step(key, turn):
    note("start", turn)
"""


def test_jobs_with_a_schema_get_their_new_keys_and_no_crash(sql_site):
    site, code = sql_site, WITH_A_SCHEMA
    site.declare(code % "in_order=['turn']")
    site.run("step.send_with_options(args=(1, 0), delay=600_000), step.send(1, 1), step.send(2, 2)")
    site.declare(code % "in_order=['key']")
    site.drain()
    assert site.keys() == [2]
    assert site.sql("SELECT state, deaths FROM shop_jobs ORDER BY id") == [(0, 0), (-1, 0)]
