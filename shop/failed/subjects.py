"""What a purge must spare: the mails and transfers that a job may still come back to."""

from collections.abc import Sequence
from contextlib import suppress

import sqlalchemy as sa

from shop.brokers.claims import REPLAY_PREFIX
from shop.brokers.codec import decode
from shop.brokers.sql.counting import stored_bodies
from shop.db.tables import failed_jobs, jobs
from shop.errors import Unreadable
from shop.host.runtime import Runtime
from shop.jobs.reading import read_again

_c = failed_jobs.c


def subjects_kept(runtime: Runtime, subjects: Sequence[str]) -> set[str]:
    """Those of the subjects that a failed job could still be replayed for."""
    with runtime.failure_database.read() as connection:
        return set(connection.scalars(sa.select(_c.subject).where(_c.subject.in_(subjects))))


def subjects_waiting(runtime: Runtime) -> set[str]:
    """The subjects of jobs that were replayed or are being retried, and have yet to run."""
    tried = (jobs.c.attempts > 0) | (jobs.c.deaths > 0) | jobs.c.origin.startswith(REPLAY_PREFIX)
    subjects = set()
    with runtime.database.read() as connection:
        for _, body in stored_bodies(connection, tried):
            with suppress(Unreadable):
                subjects.add(read_again(runtime, decode(body).queue_name, body).subject)
    return set(filter(None, subjects))
