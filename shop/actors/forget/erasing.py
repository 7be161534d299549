"""`shop.forget`. It changes no other actor's arguments, since that job may be a refund."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any

import sqlalchemy as sa

from shop.actors.forget.files import erase_from_files
from shop.actors.forget.mails import mail_without
from shop.actors.forget.matching import ERASED, Person
from shop.actors.mail.addresses import required_address
from shop.actors.mail.settings import default_sender
from shop.actors.mail.troubles import MAILING_MAIL, ORDER_MAIL
from shop.actors.mailings import records
from shop.actors.mailings.jobs import QUEUE as MAILING_QUEUE
from shop.brokers.dsn import MAIN
from shop.brokers.sql.table import READY
from shop.config import CATALOG
from shop.db import tables
from shop.db.database import Database
from shop.db.dialects import as_bytes
from shop.db.large_bodies import append_other_pieces, first_piece
from shop.failed.removal import delete_failed
from shop.host.runtime import Runtime, current_runtime
from shop.records.cancelling import CANCELLED_REASON, cancel_waiting

_CHUNK = 200
_WAIT_FOR_MAILS = 30
_BEING_SENT = "mail that is being sent"
# For each place, its table and the columns of free text.
_TEXTS = {
    "mailings": (tables.mailings, "subject text_template html_template reason wordings"),
    "recipients": (tables.mailing_recipients, "address variables reason wordings"),
    "records": (tables.job_records, "description result history failure reason wordings"),
    "batches": (tables.batches, "name"),
    "tasks": (tables.tasks, "reason wordings exception"),
    "transfers": (tables.transfers, "file_name outcome reason wordings"),
}
# The shop's own values, which would no longer work without it.
_KEPT_TEXTS = {
    "cursor of job": (tables.job_records, "cursor_value"),
    "sender of mailing": (tables.mailings, "sender unsubscribe_url"),
    "setting": (tables.settings, "value"),
    "account": (tables.admins, "name"),
}


@dataclass
class Forgotten:
    erased: Counter[str] = field(default_factory=Counter)
    # What still holds the address, or may: a kind of thing, and which one.
    left: list[tuple[str, str]] = field(default_factory=list)

    def counts(self) -> dict[str, int]:
        places = (
            "queued_mails",
            "failed_mails",
            "failed_jobs",
            *_TEXTS,
            "refused_rows",
            "descriptions",
            "files",
        )
        return {place: self.erased[place] for place in places} | {"left": len(self.left)}


def forget(address: str, dry_run: bool = False) -> dict[str, int]:
    """Erase the address from what we store. Gives the counts by place, and of what is `left`."""
    return forget_person(current_runtime(), address, dry_run).counts()


def forget_person(runtime: Runtime, address: str, dry_run: bool) -> Forgotten:
    return _Eraser(runtime, Person(required_address(address)), dry_run).run()


class _Eraser:
    def __init__(self, runtime: Runtime, person: Person, dry_run: bool) -> None:
        self._runtime = runtime
        self._person = person
        self._dry_run = dry_run
        self._result = Forgotten()

    def run(self) -> Forgotten:
        runtime = self._runtime
        runtime.modules.load()
        # In the order in which things move: a recipient becomes a job, and a job a failed one.
        self._erase_recipient()
        self._erase_queued_mails()
        for database in runtime.failed_job_databases:
            self._erase_mails(database, tables.failed_jobs)
            self._erase_texts(
                database, "failed_jobs", tables.failed_jobs, "description reason wordings exception"
            )
        self._erase_texts(runtime.queues.database, "descriptions", tables.jobs, "description")
        for place, (table, columns) in _TEXTS.items():
            self._erase_texts(runtime.database, place, table, columns)
        erased, left = erase_from_files(runtime, self._person, self._dry_run)
        self._result.erased += erased
        self._result.left += [("file", name) for name in left]
        self._list_what_stays()
        return self._result

    def _write(self, database: Database, statement: Any) -> None:
        if not self._dry_run:
            database.atomically(lambda connection: connection.execute(statement))

    def _erase_recipient(self) -> None:
        """The rows stay, so that each mailing's counts do. Their texts are counted later."""
        c, database = tables.mailing_recipients.c, self._runtime.database
        theirs = sa.update(tables.mailing_recipients).where(c.address_key == self._person.key)
        unsent = c.state.in_((records.PENDING, records.QUEUED))
        self._write(database, theirs.where(unsent).values(state=records.CANCELLED))
        self._write(database, theirs.values(address_key=None, variables="{}"))

    def _erase_queued_mails(self) -> None:
        """It waits for those that are being sent, whose workers would write the address back."""
        give_up_at, before = time.monotonic() + _WAIT_FOR_MAILS, list(self._result.left)
        while True:
            self._result.left = list(before)
            self._erase_mails(self._runtime.queues.database, tables.jobs)
            if time.monotonic() > give_up_at or all(
                kind != _BEING_SENT for kind, _ in self._result.left
            ):
                return
            time.sleep(0.5)

    def _erase_mails(self, database: Database, table: sa.Table) -> None:
        c, sender = table.c, default_sender(self._runtime)
        is_queue = table is tables.jobs
        for row in _rows(database, table, [c.job_id, c.actor, as_bytes(c.body).label("body")]):
            if row.actor not in (ORDER_MAIL, MAILING_MAIL):
                if self._person.is_in(row.body.decode(errors="replace")):
                    kind = "job" if is_queue else "failed job"
                    self._result.left.append((kind, f"{row.job_id} ({row.actor})"))
            elif (body := mail_without(self._person, row.body, sender)) != row.body:
                if self._dry_run or self._change_mail(database, table, row.id, body):
                    self._result.erased["queued_mails" if is_queue else "failed_mails"] += 1
                else:
                    self._result.left.append((_BEING_SENT, row.job_id))

    def _change_mail(
        self, database: Database, table: sa.Table, row_id: int, body: bytes | None
    ) -> bool:
        if body is not None:
            return database.atomically(partial(_replace_body, table, row_id, body))
        if table is tables.failed_jobs:
            return delete_failed(self._runtime, [row_id], database) > 0
        cancel = partial(cancel_waiting, self._runtime, row_ids=[row_id], reason=CANCELLED_REASON)
        return bool(database.atomically(cancel))

    def _holding_it(
        self, database: Database, table: sa.Table, names: str
    ) -> Iterator[tuple[Any, dict[str, str]]]:
        """Each row with the address in those columns, and their texts without it."""
        columns = [table.c[name] for name in names.split()]
        actor = [table.c.actor] if "description" in names else []
        may_hold_it = sa.or_(
            *(each.contains(sign, autoescape=True) for each in columns for sign in ("@", "%40"))
        )
        for row in _rows(database, table, columns + actor, may_hold_it):
            texts = {each.name: getattr(row, each.name) or "" for each in columns}
            changes = {name: self._person.erased_from(text) for name, text in texts.items()}
            if changes := {name: text for name, text in changes.items() if text != texts[name]}:
                yield row, changes

    def _erase_texts(self, database: Database, place: str, table: sa.Table, names: str) -> None:
        for row, changes in self._holding_it(database, table, names):
            self._result.erased[place] += 1
            if "address" in changes:
                changes["address"] = ERASED
            if "description" in changes and row.actor in (ORDER_MAIL, MAILING_MAIL):
                # Its subject may have their name.
                changes |= {"description": ERASED} | (
                    {"wordings": ""} if "wordings" in table.c else {}
                )
            key = {each.name: getattr(row, each.name) for each in table.primary_key}
            self._write(database, sa.update(table).filter_by(**key).values(changes))

    def _list_what_stays(self) -> None:
        runtime, left, kept = self._runtime, self._result.left, dict(_KEPT_TEXTS)
        if CATALOG in runtime.modules.names:
            kept["customer"] = (import_module(CATALOG).Customer.__table__, "email name")
        for kind, (table, names) in kept.items():
            left += [
                (kind, str(row[0])) for row, _ in self._holding_it(runtime.database, table, names)
            ]
        follower = as_bytes(tables.batches.c.then_body).label("body")
        for row in _rows(runtime.database, tables.batches, [follower]):
            if row.body and self._person.is_in(row.body.decode(errors="replace")):
                left.append(("job that follows batch", row.id))
        for queue in map(runtime.queues.named, (MAIN, MAILING_QUEUE)):
            if queue.server and (count := runtime.queues.broker(queue).counts().waiting):
                left.append(
                    ("jobs in a broker, which cannot be searched", f"{count} on {queue.name}")
                )


def _rows(
    database: Database, table: sa.Table, columns: list[Any], *conditions: Any
) -> Iterator[Any]:
    """With the primary key first. No connection stays open between two chunks."""
    key = list(table.primary_key)
    names = {each.name for each in key}
    wanted = [each for each in columns if each.name not in names]
    query = sa.select(*key, *wanted).where(*conditions).order_by(*key).limit(_CHUNK)
    rest = query
    while True:
        with database.read() as connection:
            rows = connection.execute(rest).all()
        if not rows:
            return
        yield from rows
        rest = query.where(sa.tuple_(*key) > sa.tuple_(*rows[-1][: len(key)]))


def _replace_body(table: sa.Table, row_id: int, body: bytes, connection: sa.Connection) -> bool:
    change = sa.update(table).where(table.c.id == row_id).values(body=first_piece(connection, body))
    if "state" in table.c:
        # A worker that holds it has its own copy.
        change = change.where(table.c.state <= READY)
    if not connection.execute(change).rowcount:
        return False
    append_other_pieces(connection, table, row_id, body)
    return True
