"""Actors for the tests that find and steer jobs."""

import os
import signal
import time
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import flask
import sqlalchemy as sa

import shop
from tests.support.ledger import SECRET, note, wait_for_file

MODULE = __name__
WEEK = timedelta(days=7)


@shop.actor(keep=WEEK, describe="Total of order {order_id}")
def total(order_id: int, secret: str = "", failures: int = 0):
    note("start", order_id)
    if shop.current_job().attempt <= failures:
        raise ValueError(SECRET) from shop.UserFacingError("The till is shut.")
    return {"sum": Decimal("9.90"), "lines": (1, 2)} if order_id else object()


@shop.actor(keep=WEEK)
def report_progress():
    while not Path("go-on").exists():
        shop.current_job().progress(3, of=10)
        time.sleep(0.001)


@shop.actor(retry_delays=[0.05])
def count_up(steps: int, at_step: dict[int, str] | None = None):
    """Adds one to the counter at each step. `at_step` names a mishap before that step's commit."""
    job = shop.current_job()
    note("start", job.cursor, attempt=job.attempt)
    for step in range((job.cursor or 0) + 1, steps + 1):
        mishap = (at_step or {}).get(step)
        if mishap == "wait":
            note("waiting", step)
            wait_for_file("go-on")
        with shop.transaction() as session:
            session.execute(sa.text("UPDATE counter SET total = total + 1"))
            job.checkpoint(step)
            if mishap == "refuse" and not Path("mended").exists():
                raise shop.UnrecoverableError
            if mishap in ("fail", "die") and not (seen := Path(f"seen-{step}")).exists():
                seen.touch()
                if mishap == "die":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise ValueError
    note("end", steps)


@shop.actor(unique=["cart_id"], keep=WEEK)
def remind(cart_id: int, text: str = ""):
    note("start", cart_id, text=text)


@shop.actor
def refund(order_id: int, how: str):
    note("refund", order_id)


@shop.actor(on_failure=refund, retry_delays=[0], time_limit=timedelta(seconds=2))
def charge(order_id: int, how: str):
    if how == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    while how == "spin":
        time.sleep(0.01)
    assert how == "fine"


@shop.actor(retry_delays=[])
def push_to_erp(number: int, seconds: float, whole_actor: bool):
    note("start", number, attempt=shop.current_job().attempt)
    if not Path("mended").exists():
        raise shop.Snooze(seconds, whole_actor)
    note("end", number)


@shop.actor(retry_delays=[600], retry_for=timedelta(hours=1))
def keep_trying(snoozes: bool = False):
    note("start", "")
    raise shop.Snooze(600) if snoozes else ConnectionError


@shop.actor(unique=["event"], unique_for=timedelta(hours=1), keep=WEEK, retry_delays=[600])
def webhook(event: str, how: str = ""):
    note("start", event)
    if how.startswith("wait"):
        wait_for_file("go-on")
    while how == "wait and stop":
        shop.current_job().progress(0)
    if how not in ("", "wait"):
        raise shop.UnrecoverableError if how == "refuse" else ConnectionError


@shop.actor(in_order=["order_id"], retry_delays=[0.2])
def in_turn(order_id: int, step: int, how: str = ""):
    note("start", [order_id, step])
    time.sleep(0.005)
    if how == "refuse" and not Path("mended").exists():
        raise shop.UnrecoverableError
    if how in ("fail", "die", "snooze") and not (seen := Path(f"seen-{order_id}-{step}")).exists():
        seen.touch()
        if how == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        raise shop.Snooze(0.2) if how == "snooze" else ValueError
    note("end", [order_id, step])


def _for_a_tenant(tenant: str, seconds: float = 0):
    note("start", tenant)
    time.sleep(seconds)
    note("end", tenant)


two_each = shop.actor(_for_a_tenant, actor_name="tests.two_each", per=["tenant"], concurrency=2)
paced_each = shop.actor(
    _for_a_tenant, actor_name="tests.paced_each", per="tenant", rate_limit="5/second"
)


@shop.actor
def all_done(label: str):
    found = shop.find_batch(shop.current_job().batch_id)
    note("then", label, counts=[found.total, found.done, found.failed, found.cancelled])


@shop.actor(unique=["shop_id"])
def push_prices(how: str = "", shop_id: int = 1):
    if how == "always snooze":
        raise shop.Snooze(600)
    job = shop.current_job()
    for product in range(job.cursor or 0, 2):
        note("pushed", product)
        job.checkpoint(product + 1)
        if how == "snooze" and product == 0:
            raise shop.Snooze(600)


@shop.actor
def thumb(number: int):
    note("thumb", number)


@shop.actor(retry_delays=[0.05])
def fan_out(mishap: str, where: str, size: int = 3, delay: int | None = None):
    """Sends four pages in a batch, and meets its mishap once: before a page, or at its end."""
    job = shop.current_job()
    note("start", job.cursor)
    with shop.batch(then=all_done.message("all")) as batch:
        note("batch", batch.id)
        for page in range(job.cursor or 0, 4):
            _meet_once(mishap, where == str(page))
            with shop.transaction():
                thumb.send_many(((page * size + each,) for each in range(size)), delay=delay)
                job.checkpoint(page + 1)
    _meet_once(mishap, where == "after the block")
    note("end", "")


def _meet_once(mishap: str, is_here: bool):
    if not is_here or Path("met").exists():
        return
    Path("met").touch()
    if mishap == "wait":
        note("waiting", "")
        return wait_for_file("go-on")
    if mishap in ("die", "restart"):
        os.kill(os.getpid(), signal.SIGKILL if mishap == "die" else signal.SIGTERM)
        while True:
            shop.current_job().checkpoint(shop.current_job().cursor)
    errors = {"fail": ValueError(), "snooze": shop.Snooze(0), "refuse": shop.UnrecoverableError()}
    raise errors[mishap]


@shop.actor
def answer():
    return SECRET


@shop.actor
def tell_support(key: str, status: int):
    note("told", key, **shop.current_job().failure._asdict())


class Answer(Exception):
    pass


def _is_temporary(error):
    return error.args[0] >= flask.current_app.config.get("FIRST_TEMPORARY_STATUS", 500)


@shop.actor(retry_on=_is_temporary, on_failure=tell_support, retry_delays=[0])
def call_carrier(key: str, status: int):
    note("start", key)
    raise Answer(status) if status else shop.RetryLater(0)


@shop.actor(per=["tenant"], retry_delays=[])
def push_for(tenant: str, seconds: float = 600):
    note("start", tenant)
    if tenant == "down" and not Path("mended").exists():
        raise shop.Snooze(seconds, whole_key=True)
    note("end", tenant)
