"""What 0.2.0 stored, opened by a release in which the host has also renamed and moved its actors."""

import pytest

from tests.support.servers import DATABASES

HOST = """
from datetime import datetime, timedelta
from decimal import Decimal

def options(name):
    if os.getenv("IS_EARLIER"):
        return {"actor_name": name, "queue_name": "other"}
    return %s

@shop.actor(in_order=["amount"], **options("tell"))
def tell(amount: Decimal, step: int):
    if step == 0 and not Path("mended").exists():
        raise shop.UnrecoverableError
    note("told", step)

@shop.actor(unique=True, unique_for=timedelta(days=3), **options("book"))
def book(event: str, amount: Decimal):
    note("booked", event)

@shop.actor(unique=["cart"], **options("remind"))
def remind(cart: int):
    note("reminded", cart)

@shop.actor
def refund(order: int): ...

@shop.actor(on_failure=refund, retry_delays=[])
def ship(order: int):
    raise ConnectionError
"""


AS_IT_WAS = '{"actor_name": name, "queue_name": "other"}'
RENAMED_AND_MOVED = '{"actor_name": f"new.{name}", "aliases": [name]}'


@pytest.mark.parametrize(
    ("sql_site", "options"),
    [("sqlite", AS_IT_WAS), *((each, RENAMED_AND_MOVED) for each in DATABASES)],
    ids=["as it was", *DATABASES],
    indirect=["sql_site"],
)
def test_its_keys_go_on_holding(site, second_release, options):
    def earlier(*arguments):
        site.python_without_shop(
            *arguments, PYTHONPATH=str(second_release), IS_EARLIER="1"
        ).finish()

    site.declare(HOST % options)
    earlier("-m", "shop", "migrate")
    earlier(
        "-c",
        "from host import *; tell.send_many((Decimal('1.50'), n) for n in range(210)); ship.send(1);"
        "book.send('evt_1', Decimal('9.90')); remind.send_many([(1,), (2,), (3,)], delay=10**8)",
    )
    earlier("-m", "shop", "consume", "--until-empty")
    site.shop("migrate")

    site.run("""
        assert remind.cancel(cart=1) == 1
        remind.send(2)
        tell.send(Decimal("1.5"), 210)
        book.send_many([("evt_1", Decimal("9.90")), ("evt_2", Decimal("9.90"))])
    """)
    site.drain()
    assert (site.keys("booked"), site.keys("reminded")) == (["evt_1", "evt_2"], [2])
    assert site.keys("told") == []

    site.file("mended", "")
    told = site.command("failed", "replay", "--all", "--force").finish()
    assert "Replayed: 1" in told and "on_failure job was sent: 1" in told
    site.drain()
    assert site.keys("told") == list(range(211))
    site.run("assert (remind.cancel(cart=2), remind.cancel(cart=3)) == (0, 1)")
