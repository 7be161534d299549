"""The torture run's actor, and its sender."""

import json
import os
import signal
import time
from pathlib import Path

import sqlalchemy as sa

import shop
from shop.brokers.codec import actor_named_in
from shop.brokers.sql import adopting, table
from shop.db import sqlite
from shop.jobs.runtime import current_runtime
from tests.support.jobs import note

BATCH = 200
STEPS = 10
# For SQLite's lock. A worker that waits this long says so in the ledger.
LONG_WAIT = 0.5


def kind_of(key):
    if key % 16_000 == 777:
        return "killer"
    return {13: "flaky", 57: "refused"}.get(key % 100, "plain")


@shop.actor(actor_name="torture.job", describe="{key}")
def job(key: int, sender: int) -> None:
    note("start", key, sender=sender)
    time.sleep(key % 7 / 200)
    kind = kind_of(key)
    if kind == "killer":
        note("suicide", key)
        os.kill(os.getpid(), signal.SIGKILL)
    if kind == "refused":
        note("end", key)
        raise shop.UnrecoverableError
    if kind == "flaky" and not (marker := Path(f"tried-{key}")).exists():
        marker.touch()
        note("retry", key)
        raise ConnectionError
    note("end", key)


@shop.actor(actor_name="torture.count", retry_delays=[0.1] * 3)
def count(batch: int) -> None:
    """Adds to its batch's counter in steps, each with a checkpoint."""
    job = shop.current_job()
    for step in range(job.cursor or 0, STEPS):
        with shop.transaction() as session:
            add = "UPDATE torture_batches SET counted = counted + 1 WHERE batch = :batch"
            session.execute(sa.text(add), {"batch": batch})
            job.checkpoint(step + 1)
        time.sleep(0.05)


@shop.actor(actor_name="torture.ordered", in_order=["key"], retry_delays=[0.1] * 3)
def ordered(key: int, batch: int) -> None:
    """With a checkpoint, so that a run which has lost its lease leaves no trace."""
    job = shop.current_job()
    if job.cursor is None:
        with shop.transaction() as session:
            place = "SELECT count(*) FROM torture_turns WHERE order_key = :key"
            row = {
                "key": key,
                "batch": batch,
                "place": session.scalar(sa.text(place), {"key": key}),
            }
            session.execute(sa.text("INSERT INTO torture_turns VALUES (:key, :batch, :place)"), row)
            job.checkpoint(True)


@shop.actor(actor_name="torture.then")
def then(batch: int) -> None:
    job = shop.current_job()
    found = shop.find_batch(job.batch_id)
    note("then", batch, job=job.id, ended=found.done + found.failed + found.cancelled)


def send(batches):
    """A batch's row says whether its transaction committed, and for which sender."""
    _note_what_is_forwarded()
    with shop.transaction() as session:
        first = session.scalar(sa.text("SELECT count(*) FROM torture_batches"))
    for batch in range(first, batches):
        keys = range(batch * BATCH, (batch + 1) * BATCH)
        with shop.transaction() as session:
            row = {"batch": batch, "sender": os.getpid()}
            session.execute(sa.text("INSERT INTO torture_batches VALUES (:batch, :sender, 0)"), row)
            job.send_many((key, os.getpid()) for key in keys)
            with shop.batch(then=then.message(batch)):
                count.send(batch)
                ordered.send(batch % 3, batch)
            time.sleep(0.02)
        note("forwarded", batch)
        with shop.transaction() as session:
            job.send(keys[0], 0)
            session.rollback()
        time.sleep(0.06)


def _note_what_is_forwarded():
    """After a commit it passes the oldest rows on to the broker, which may be an earlier batch's."""
    queues = current_runtime().queues
    publish = queues._publish

    def note_and_publish(queue, jobs):
        sent = [json.loads(each.body) for each in jobs]
        note("forward", [each["args"][0] for each in sent if each["actor_name"] == job.actor_name])
        publish(queue, jobs)

    queues._publish = note_and_publish


if os.getenv("TORTURE_WORKER"):
    _take_in = adopting._take_in

    def _take_in_and_note(connection, row_name, claim, lease):
        row_id = _take_in(connection, row_name, claim, lease)
        if actor_named_in(claim.body) == job.actor_name:
            note("made a row", json.loads(claim.body)["args"][0])
        return row_id

    adopting._take_in = _take_in_and_note
    _try_to_begin, _refused_since = sqlite._try_to_begin, {}

    def _try_to_begin_and_note(driver):
        since = _refused_since.pop(driver, time.time())
        if _try_to_begin(driver):
            return True
        if time.time() - since < LONG_WAIT:
            _refused_since[driver] = since
        else:
            note("locked out", 0)
        return False

    sqlite._try_to_begin = _try_to_begin_and_note

if os.getenv("TORTURE_SABOTAGE"):
    # Acknowledges before running, as a queue that delivers at most once does.
    _claim = table.claim_due

    def _claim_and_delete(connection, *arguments, **options):
        claims = _claim(connection, *arguments, **options)
        table.finish(connection, claims)
        return claims

    table.claim_due = _claim_and_delete
    table.claim_in_one_trip = lambda *_: []
