"""The move from the queue to the failed table, which neither loses nor doubles a job."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import sqlalchemy as sa

from shop.brokers.claims import MAX_CRASHES, Claim
from shop.brokers.codec import job_id_in
from shop.brokers.sql import table
from shop.db.database import Database
from shop.db.dialects import insert_missing, insert_with_body, now
from shop.db.leases import LeaseTerms, RowLease
from shop.db.tables import failed_jobs

GENERIC_REASON = "The job failed unexpectedly. The details are on the server."
KILLED_REASON = (
    f"The job killed its worker: a worker died {MAX_CRASHES} times while holding it, the last "
    "time with nothing else running. It may need too much memory, or crash the process."
)
UNREADABLE_PREFIX = "Unreadable job: "
REASON_LENGTH = 2000
EXCEPTION_BYTES = 64_000


def storable(text: str, limit: int) -> str:
    """At most that many characters, and none that a database refuses."""
    return re.sub("[\0\ud800-\udfff]", "\ufffd", text[:limit])


@dataclass(frozen=True)
class Failure:
    queue: str
    actor: str
    description: str
    reason: str
    exception: str = ""
    # The exception's class, which tells apart failures that show the same generic reason.
    kind: str = ""
    subject: str | None = None

    def as_row(self) -> dict[str, object]:
        reason = storable(self.reason, REASON_LENGTH)
        # Addresses, ids and quoted values differ from one victim of an outage to the next.
        gist = re.sub(r"\S*@\S*|\"[^\"]*\"|(?<!\S)(?![45]\d\d\b)\S*\d\S*", "", reason)
        exception = storable(self.exception, EXCEPTION_BYTES).encode()[:EXCEPTION_BYTES]
        return {
            "queue": self.queue,
            "actor": self.actor,
            "description": storable(self.description, 1000) or self.actor,
            "reason": reason,
            "exception": exception.decode(errors="ignore"),
            "cause": hashlib.sha256(repr((self.actor, self.kind, gist)).encode()).hexdigest()[:32],
            "subject": self.subject,
            "failed_at": now(),
        }


def lease_on(database: Database, number: int, terms: LeaseTerms) -> RowLease:
    return RowLease(database, failed_jobs, failed_jobs.c.id == number, terms, "replaying_until")


@contextmanager
def writing_to(
    failure_database: Database, database: Database, connection: sa.Connection
) -> Iterator[sa.Connection]:
    """The failed table's side of a move: the transaction that is held, or one of its own."""
    if failure_database is database:
        yield connection
    else:
        with failure_database.write(lock_wait=5) as own:
            yield own


def set_aside(
    connection: sa.Connection,
    database: Database,
    failure_database: Database,
    failures: Sequence[tuple[Claim, Failure]],
    terms: LeaseTerms,
) -> list[Claim]:
    """Move the jobs that are still ours, and return those."""
    # Renewing proves the lease and locks the row until the move is over.
    ours = [
        (claim, failure) for claim, failure in failures if table.renew(connection, [claim], terms)
    ]
    with writing_to(failure_database, database, connection) as target:
        for claim, failure in ours:
            row = {"origin": claim.identity, "attempts": claim.attempts + 1, "body": claim.body}
            row["job_id"] = job_id_in(claim.body)
            insert_with_body(target, insert_missing(target, failed_jobs), row | failure.as_row())
    moved = [claim for claim, _ in ours]
    table.finish(connection, moved)
    return moved
