"""The refusals since the last mail that got through. Several equal ones may be our own trouble."""

import time
from functools import partial
from typing import Any

import sqlalchemy as sa

from shop.brokers.sql.table import READY
from shop.db.dialects import now, upsert
from shop.db.tables import jobs, mail_receipts, mail_refusals
from shop.failed.forwarding import forward_failed_jobs
from shop.failed.listing import Selection, numbers_of
from shop.failed.replay import replay_jobs
from shop.host.runtime import Runtime
from shop.records.cancelling import make_due

IN_A_ROW = 3
# A failed job that is older has been seen, and is left to a person.
_COUNTS_FOR = 86400
_SETTLES_WITHIN = 5
_c = mail_refusals.c


def are_open(mailer: object) -> sa.ColumnElement[bool]:
    return (_c.mailer == mailer) & (_c.is_open == 1)


def of_the_job(job_id: object) -> sa.ColumnElement[bool]:
    return _c.job_id == job_id


def note_refusal(
    mailer: str, job_id: str, answer: str, is_one_of_many: bool, connection: sa.Connection
) -> bool:
    """Whether it is its own: another mail has got through since this one first got it."""
    before = connection.execute(sa.select(mail_refusals).filter_by(job_id=job_id)).first()
    is_its_own = bool(
        before
        and before.answer == answer
        and before.is_its_own
        and not (is_one_of_many and _is_a_trickle(connection, before))
    )
    row = {"job_id": job_id, "mailer": mailer, "answer": answer, "is_open": 1}
    # The mails that have got through since then go on counting against it.
    since = before.refused_at if before and is_its_own else now()
    upsert(connection, mail_refusals, row | {"is_its_own": int(is_its_own), "refused_at": since})
    return is_its_own


def _is_a_trickle(connection: sa.Connection, refusal: Any) -> bool:
    """A spent quota may let a mail through now and then. A server that works takes most."""
    accepted_at = mail_receipts.c.accepted_at
    since = sa.select(sa.func.count(), sa.func.min(accepted_at))
    accepted, first = connection.execute(since.where(accepted_at > refusal.refused_at)).one()
    alike = (_c.mailer == refusal.mailer, _c.answer == refusal.answer, _c.is_its_own == 0)
    refused = connection.scalar(
        sa.select(sa.func.count()).where(*alike, _c.refused_at > (first or 0))
    )
    return bool(accepted <= max(1, refused or 0))


def forget_those_like(connection: sa.Connection, job_id: str) -> None:
    """That mail has got through after all, so the answer that it got is no mail's own."""
    if row := connection.execute(sa.select(_c.mailer, _c.answer).where(of_the_job(job_id))).first():
        connection.execute(sa.delete(mail_refusals).filter_by(**row._mapping))


def streak_of(connection: sa.Connection, mailer: str, answer: str) -> int:
    equal = sa.select(sa.func.count()).where(*_recent(mailer, answer), _c.is_its_own == 0)
    return connection.execute(equal).scalar_one()


def _recent(mailer: str, answer: str) -> tuple[sa.ColumnElement[bool], ...]:
    return are_open(mailer), _c.answer == answer, _c.refused_at > now() - _COUNTS_FOR


def was_refused(connection: sa.Connection, job_id: str) -> bool:
    return connection.scalar(sa.select(_c.job_id).filter_by(job_id=job_id)) is not None


def has_an_untried_mail(connection: sa.Connection, actor: str, queue: str) -> bool:
    j = jobs.c
    waiting = (
        sa.select(j.id)
        .filter_by(queue=queue, state=READY, actor=actor)
        .where(j.available_at <= now())
    )
    return (
        connection.scalar(waiting.where(~sa.exists().where(_c.job_id == j.job_id)).limit(1))
        is not None
    )


def close_refusals(connection: sa.Connection, mailer: str | None, wake: bool) -> None:
    """A mail has got through, so if those are refused again, the refusal is their own.

    With no mailer, the settings have changed instead, and all mails start afresh.
    """
    theirs = _c.is_open == 1 if mailer is None else are_open(mailer)
    job_ids = list(connection.scalars(sa.select(_c.job_id).where(theirs))) if wake else []
    closing = sa.update(mail_refusals).where(theirs).values(is_open=0, is_its_own=1)
    connection.execute(sa.delete(mail_refusals) if mailer is None else closing)
    for start in range(0, len(job_ids), 500):
        make_due(job_ids[start : start + 500], connection)


def bring_back(runtime: Runtime, mailer: str, answer: str, but_for: str, are_fresh: bool) -> None:
    """The first mails of a streak were taken to be at fault. They get back what that cost them."""
    first = sa.select(_c.job_id).where(*_recent(mailer, answer), _c.job_id != but_for)
    with runtime.database.read() as connection:
        job_ids = list(connection.scalars(first.order_by(_c.refused_at).limit(20)))
    running = sa.select(jobs.c.id).where(jobs.c.job_id.in_(job_ids), jobs.c.state > READY).limit(1)
    give_up_at = time.monotonic() + _SETTLES_WITHIN
    # Their workers may not have written their outcomes yet.
    while are_fresh and time.monotonic() < give_up_at:
        time.sleep(0.2)
        with runtime.database.read() as connection:
            if connection.scalar(running) is None:
                break
    runtime.database.atomically(partial(_give_attempts_back, job_ids))
    forward_failed_jobs(runtime)
    if numbers := [number for each in job_ids for number in numbers_of(runtime, each)]:
        replay_jobs(runtime, Selection(numbers))


def _give_attempts_back(job_ids: list[str], connection: sa.Connection) -> None:
    spent = sa.update(jobs).where(
        jobs.c.job_id.in_(job_ids), jobs.c.state == READY, jobs.c.attempts > 0
    )
    connection.execute(spent.values(attempts=0))
