"""The built-in tasks that keep tables and folders from growing for ever."""

import sqlalchemy as sa

from shop.actors.mailings.jobs import QUEUE as MAILING_QUEUE
from shop.actors.mailings.records import PENDING, QUEUED, SENDING, delete_mailing
from shop.actors.transfers.retention import purge_transfers
from shop.db.dialects import now
from shop.db.tables import (
    clicks,
    jobs,
    mail_receipts,
    mailing_recipients,
    mailings,
    sessions,
    starts,
    throttles,
)
from shop.failed import removal
from shop.failed.subjects import subjects_kept, subjects_waiting
from shop.health.statistics import purge_minutes
from shop.host.presence import purge_presence
from shop.host.runtime import Runtime, current_runtime
from shop.records.purge import purge_records
from shop.records.store import DAY
from shop.schedule.status import forget_old_failures
from shop.schedule.tasks import recurring

_CHUNK = 500


@recurring("0 4 * * *", name="failed-jobs-purge")
def purge_failed_jobs() -> None:
    """Deletes the jobs that failed over 30 days ago."""
    removal.purge(current_runtime())


@recurring("30 3 * * *", name="maintenance-purge")
def purge_everything_old() -> None:
    """Deletes old failed jobs, records, imports, exports and mailings."""
    runtime = current_runtime()
    # First, since failed jobs keep other things alive.
    removal.purge(runtime)
    purge_records(runtime)
    purge_transfers(runtime)
    _purge_receipts(runtime)
    _purge_mailings(runtime)
    with runtime.database.write() as connection:
        purge_presence(connection)
        purge_minutes(connection)
        forget_old_failures(connection)
        for table in (throttles, clicks, sessions):
            connection.execute(sa.delete(table).where(table.c.expires_at < now()))
        connection.execute(sa.delete(starts).where(starts.c.counts_until < now()))


def _purge_receipts(runtime: Runtime) -> None:
    mail_id = mail_receipts.c.mail_id
    old = mail_receipts.c.accepted_at < now() - 7 * DAY
    query = sa.select(mail_id).where(old).distinct().order_by(mail_id).limit(_CHUNK)
    waiting = subjects_waiting(runtime)
    ids = [""]
    while True:
        with runtime.database.read() as connection:
            ids = list(connection.scalars(query.where(mail_id > ids[-1])))
        if not ids:
            return
        kept = waiting | subjects_kept(runtime, [f"mail:{each}" for each in ids])
        free = [each for each in ids if f"mail:{each}" not in kept]
        with runtime.database.write() as connection:
            connection.execute(sa.delete(mail_receipts).where(old, mail_id.in_(free)))


def _purge_mailings(runtime: Runtime) -> None:
    """A month on, unless mails still wait or can be replayed. A half-stored one, after a day."""
    recipients = mailing_recipients.c
    waits = sa.exists().where(
        recipients.mailing_id == mailings.c.id, recipients.state.in_((PENDING, QUEUED))
    )
    age, state = now() - mailings.c.created_at, mailings.c.state
    is_over = age > 30 * DAY
    # With its queue empty no mail will come, whatever its rows say: a broker may have lost it.
    if _has_jobs(runtime, MAILING_QUEUE):
        is_over &= ~waits | (state != SENDING)
    with runtime.database.read() as connection:
        query = sa.select(mailings.c.id).where(is_over | ((state == "preparing") & (age > DAY)))
        ids = list(connection.scalars(query))
    for mailing_id in ids:
        if not subjects_kept(runtime, [f"mailing:{mailing_id}"]):
            with runtime.database.write() as connection:
                delete_mailing(connection, mailing_id)


def _has_jobs(runtime: Runtime, name: str) -> bool:
    queue = runtime.queues.named(name)
    with runtime.database.read() as connection:
        if connection.scalar(sa.select(jobs.c.id).filter_by(queue=queue.row_name).limit(1)):
            return True
    return bool(queue.server and runtime.queues.transport(queue).counts().waiting)
