"""The torture run's actor, and its sender."""

import json
import os
import signal
import threading
import time
from pathlib import Path

import sqlalchemy as sa

import shop
from shop.brokers.codec import actor_named_in
from tests.support.jobs import note

BATCH = 200
STEPS = 10
# The worker's probes put each job's claim here.
this_thread = threading.local()


def kind_of(key):
    if key % 16_000 == 777:
        return "killer"
    return {13: "flaky", 57: "refused"}.get(key % 100, "plain")


@shop.actor(actor_name="torture.job", describe="{key}")
def job(key: int, sender: int) -> None:
    token = this_thread.claim["token"]
    note("start", key, sender=sender, **this_thread.claim)
    time.sleep(key % 7 / 200)
    kind = kind_of(key)
    if kind == "killer":
        note("suicide", key)
        os.kill(os.getpid(), signal.SIGKILL)
    if kind == "refused":
        note("end", key, token=token)
        raise shop.UnrecoverableError
    if kind == "flaky" and not (marker := Path(f"tried-{key}")).exists():
        marker.touch()
        note("retry", key, token=token)
        raise ConnectionError
    note("end", key, token=token)


def key_in(body):
    """None for a body of any other actor than `job`."""
    return json.loads(body)["args"][0] if actor_named_in(body) == job.actor_name else None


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


def send(batches, of_each):
    """A batch's row says whether its transaction committed, and for which sender.

    It sends the first `of_each` jobs of each batch.
    """
    with shop.transaction() as session:
        first = session.scalar(sa.text("SELECT count(*) FROM torture_batches"))
    for batch in range(first, batches):
        keys = range(batch * BATCH, (batch + 1) * BATCH)
        with shop.transaction() as session:
            row = {"batch": batch, "sender": os.getpid()}
            session.execute(sa.text("INSERT INTO torture_batches VALUES (:batch, :sender, 0)"), row)
            job.send_many((key, os.getpid()) for key in keys[:of_each])
            with shop.batch(then=then.message(batch)):
                count.send(batch)
                ordered.send(batch % 3, batch)
            time.sleep(0.02)
        with shop.transaction() as session:
            job.send(keys[0], 0)
            session.rollback()
        time.sleep(0.06)
