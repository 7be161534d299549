"""Going on with a cancelled or failed mailing, for just those who did not get it."""

from datetime import UTC, datetime

import sqlalchemy as sa

from shop.actors.mailings import records
from shop.actors.mailings.jobs import fan_out
from shop.db.dialects import now
from shop.db.tables import failed_jobs, mailing_recipients, mailings
from shop.errors import Refused
from shop.failed.removal import delete_failed
from shop.host.runtime import current_runtime
from shop.host.transactions import transaction
from shop.texts import Text

_r = mailing_recipients.c


def resume_mailing(mailing_id: int) -> records.Mailing:
    """Mail those whose mail was cancelled or has failed. Whoever has left since gets none."""
    runtime, before = current_runtime(), records.required_mailing(mailing_id)
    if not (
        before.cancelled or before.failed or (before.waiting and before.state == records.FAILED)
    ):
        raise Refused(Text("The mailing {} has no cancelled or failed mail.", mailing_id))
    # First, as a failed job that is removed marks its recipient.
    for database in runtime.failed_job_databases:
        theirs = sa.select(failed_jobs.c.id).filter_by(subject=f"mailing:{mailing_id}")
        with database.read() as connection:
            numbers = list(connection.scalars(theirs))
        for start in range(0, len(numbers), 500):
            delete_failed(runtime, numbers[start : start + 500], database)
    with transaction() as session:
        session.execute(
            sa.update(mailings).filter_by(id=mailing_id).values(state=records.SENDING, reason=None)
        )
        unsent = sa.update(mailing_recipients).where(
            _r.mailing_id == mailing_id,
            _r.state.in_((records.CANCELLED, records.FAILED)),
            # Or that person has been forgotten.
            _r.address_key.is_not(None),
        )
        session.execute(
            unsent.values(state=records.PENDING, reason=None, wordings=None, resumed=_r.resumed + 1)
        )
        ahead = sa.select(mailings.c.starts_at).where(mailings.c.starts_at > now())
        at = session.scalar(ahead.where(mailings.c.id == mailing_id))
        fan_out.send_with_options(args=(mailing_id,), at=at and datetime.fromtimestamp(at, UTC))
    return records.required_mailing(mailing_id)
