"""The module that most tests share."""

import multiprocessing
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import click
from dramatiq.middleware import SkipMessage
from flask import g, request, session, url_for

import shop
from tests.support.ledger import SECRET, note, wait_for_file


def behave(key: str, how: str = "", value: str | float | None = None):
    note("start", key)
    if how == "sleep":
        time.sleep(value)
    elif how == "wait":
        wait_for_file(value)
    elif how == "fail" and not Path("mended").exists():
        raise ValueError(value or SECRET)
    elif how == "refuse" and not Path("mended").exists():
        raise shop.UnrecoverableError(SECRET) from shop.UserFacingError(value or "Refused.")
    elif how == "garbage":
        raise type("Odd", (shop.UserFacingError, shop.UnrecoverableError), {})("\0\ud800" * 10**6)
    elif how == "later":
        raise shop.RetryLater(value)
    elif how == "exit":
        raise SystemExit(SECRET)
    elif how == "skip":
        raise SkipMessage(SECRET)
    elif how == "false":
        raise type("Empty", (Exception,), {"__len__": lambda _: 0})()
    elif how == "fork":
        note("child", _terminate_a_child())
    elif how == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    elif how == "block":
        # In a thread that Python would wait for as it exits.
        ThreadPoolExecutor().submit(_block).result()
    elif how == "spin":
        while True:
            time.sleep(0.01)
    elif how == "restart":
        shop.stop_workers()
    note("end", key)


def _block():
    ours, _theirs = socket.socketpair()
    ours.recv(1)


def _terminate_a_child():
    fork = multiprocessing.get_context("fork")
    ready = fork.Event()
    child = fork.Process(target=lambda: (ready.set(), time.sleep(20)))
    child.start()
    ready.wait()
    child.terminate()
    child.join()
    return child.exitcode


def _variant(name, **options):
    return shop.actor(behave, actor_name=f"tests.{name}", **options)


work = _variant("work", describe="Work on {key}")
heavy = _variant("heavy", queue_name="async_heavy")
other = _variant("other", queue_name="other")
limited = _variant("limited", time_limit=timedelta(seconds=0.3), retry_delays=[])
unique = _variant("unique", unique=["key"])
paced = _variant("paced", rate_limit="10/second")
hourly = _variant("hourly", rate_limit="1/hour")
paired = _variant("paired", concurrency=2)


@shop.actor
def look_around(key: str):
    seen = {
        "g": list(g),
        "session": dict(session),
        "root": request.url_root,
        "url": url_for("shop_admin.home", _external=True) if key == "here" else None,
        "colour": shop.setting("colour", "none"),
        "cache": list(_cache),
    }
    g.left_behind = key
    _cache.append(key)
    note("start", key, **seen)


_cache = []


@shop.on_reset
def drop_cache():
    _cache.clear()


class Ping(shop.Event):
    def __init__(self):
        self.heard = []


@shop.listen(Ping)
def hear(event):
    event.heard.append("module")


@shop.listen(shop.mail.MailSent, priority=-1)
def after_mail(event):
    if event.code == "fail":
        raise ValueError(SECRET)
    if event.code == "die":
        os.kill(os.getpid(), signal.SIGKILL)


@shop.listen(shop.transfers.ImportFinished)
def after_import(event):
    if Path("watch-imports").exists():
        work.send("from-import")
        note("applied", event.transfer_id)
        if Path("fail-import").exists():
            raise shop.UserFacingError("The listener says no.")
        wait_for_file("go-on")


@shop.recurring("", name="tick")
def tick():
    behave("tick", "fail" if Path("break-task").exists() else "")


@shop.recurring(every=timedelta(seconds=1), name="every-second")
def every_second():
    if Path("count-seconds").exists():
        behave("second")


@shop.recurring(every=timedelta(seconds=1), name="slow")
def slow():
    if Path("be-slow").exists():
        behave("slow", "wait", "go-on")


@shop.command
@click.command("greet")
def greet():
    click.echo("Hello from a module.")
