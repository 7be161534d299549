"""Deleting old mailings with their recipients."""

import sqlalchemy as sa

from shop.actors.mailings.jobs import QUEUE
from shop.actors.mailings.records import PENDING, QUEUED, SENDING, delete_mailing
from shop.db.dialects import now
from shop.db.tables import jobs, mailing_recipients, mailings
from shop.failed.subjects import subjects_kept
from shop.host.runtime import Runtime
from shop.records.store import DAY


def purge_mailings(runtime: Runtime) -> None:
    """A month on, unless mails still wait or can be replayed. A half-stored one, after a day."""
    recipients = mailing_recipients.c
    waits = sa.exists().where(
        recipients.mailing_id == mailings.c.id, recipients.state.in_((PENDING, QUEUED))
    )
    age, state = now() - mailings.c.created_at, mailings.c.state
    is_over = age > 30 * DAY
    # With its queue empty no mail will come, whatever its rows say: a broker may have lost it.
    if _has_jobs(runtime, QUEUE):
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
    return bool(queue.server and runtime.queues.broker(queue).counts().waiting)
