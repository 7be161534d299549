"""Deleting the receipts of mails that nobody will send again."""

import sqlalchemy as sa

from shop.db.dialects import now
from shop.db.tables import mail_receipts
from shop.failed.subjects import subjects_kept, subjects_waiting
from shop.host.runtime import Runtime
from shop.records.store import DAY

_CHUNK = 500


def purge_receipts(runtime: Runtime) -> None:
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
