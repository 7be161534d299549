"""Putting the fixture in the place of every queue, mail server and channel."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, TypeVar
from unittest import mock

from sqlalchemy import Connection

from shop.actors.mail import delivery, settings
from shop.actors.mail.mailer import Mailer
from shop.actors.notify import channels
from shop.brokers.claims import Outgoing
from shop.brokers.dsn import Queue
from shop.brokers.queues import Queues
from shop.brokers.sql import inserting
from shop.db.after_commit import after_commit
from shop.db.database import Database
from shop.db.joining import Owner
from shop.host import after_writes
from shop.host.runtime import Runtime
from shop.testing.stand_in import StandInQueue
from shop.testing.wrapping import joining_the_wrapping

T = TypeVar("T")


class _ScratchQueues(Queues):
    """The jobs are in the fixture's database, which takes no part in the shop's transactions."""

    def __init__(self, runtime: Runtime, stand_in: StandInQueue) -> None:
        super().__init__(runtime.config, stand_in.database)
        self._notice_new_jobs = partial(stand_in.notice_new_jobs, runtime)

    def stores(self, name: str) -> bool:
        return True

    def send(self, queue: Queue, batch: Sequence[Outgoing]) -> None:
        self.change(None, partial(inserting.insert, row_name=queue.row_name, batch=batch))

    def wake_workers(self, queue: Queue, priority: int) -> None:
        pass

    def change(self, owner: Owner | None, work: Callable[[Connection], T]) -> T:
        if owner is None:
            result = self.database.atomically(work)
            self._notice_new_jobs()
            return result
        after_commit(owner, partial(self.change, None, work))
        # The caller needs its answer now.
        with self.database.write() as connection, connection.begin_nested() as trial:
            result = work(connection)
            trial.rollback()
        return result

    def with_failed_jobs(self, their_own: Database) -> list[Database]:
        return [self.database]


@contextmanager
def standing_in(stand_in: StandInQueue) -> Iterator[None]:
    deliver, insert = delivery.deliver_packed, inserting.insert

    def note_and_deliver(
        runtime: Runtime, mailer: Mailer, mail: Any, *more: Any, **options: Any
    ) -> str:
        stand_in.delivered_mails.append(mail)
        return deliver(runtime, mailer, mail, *more, **options)

    def insert_by_our_clock(
        connection: Connection, row_name: str, batch: Sequence[Outgoing]
    ) -> None:
        """A test makes its datetimes by the real clock, which no drain moves."""
        lead = stand_in.database.moment - time.time()
        moved = [
            job._replace(
                at=job.at and job.at + lead, expires_at=job.expires_at and job.expires_at + lead
            )
            for job in batch
        ]
        insert(connection, row_name, moved)

    queues_of = cache(lambda runtime: _ScratchQueues(runtime, stand_in))
    with (
        mock.patch.object(Runtime, "queues", property(queues_of)),
        mock.patch.object(settings, "_chosen", lambda *_, **__: Mailer("null")),
        mock.patch.object(settings, "is_a_rehearsal", lambda _: True),
        mock.patch.object(delivery, "deliver_packed", note_and_deliver),
        mock.patch.object(inserting, "insert", insert_by_our_clock),
        mock.patch.object(channels, "post", lambda *_: True),
        # A test need not commit to see a job that was sent outside its transaction.
        mock.patch.object(after_writes, "writers", list),
        _catching_flask_mail(stand_in) if find_spec("flask_mail") else nullcontext(),
        joining_the_wrapping(),
        closing(stand_in),
    ):
        yield


@contextmanager
def _catching_flask_mail(stand_in: StandInQueue) -> Iterator[None]:
    connection = import_module("flask_mail").Connection
    send = connection.send

    def send_and_note(self: Any, message: Any, *more: Any, **options: Any) -> None:
        send(self, message, *more, **options)
        stand_in.delivered_mails.append(SimpleNamespace(id=None, source=message.as_string()))

    with (
        mock.patch.object(connection, "configure_host", lambda _: None),
        mock.patch.object(connection, "send", send_and_note),
    ):
        yield
