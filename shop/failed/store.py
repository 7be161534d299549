"""What is kept of a job that has failed for good, and its row in the failed table."""

import hashlib
import re
from dataclasses import dataclass

import sqlalchemy as sa

from shop.brokers.claims import MAX_CRASHES, MAX_CUTS, Claim
from shop.brokers.codec import job_id_in
from shop.db.database import Database
from shop.db.dialects import insert_missing, now, storable
from shop.db.large_bodies import insert_with_body
from shop.db.leases import LeaseTerms, RowLease
from shop.db.tables import failed_jobs
from shop.jobs.reasons import EXCEPTION_BYTES, REASON_LENGTH

KILLED_REASON = (
    f"The job killed its worker: a worker died {MAX_CRASHES} times while holding it, the last "
    "time with nothing else running. It may need too much memory, or crash the process."
)
CUT_REASON = (
    f"The job was cut short {MAX_CUTS} times, as its worker had to stop within --stop-timeout. "
    "Raise that timeout, or split the job."
)
UNREADABLE_PREFIX = "Unreadable job: "
# A server's status code is part of a cause. The same number as an order's is not.
_STATUS = re.compile(r"(?i)\b(?:answered|returned|http|smtp|status|code|error)\W{1,3}([45]\d\d)\b")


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
        gist = re.sub(r"\S*@\S*|\"[^\"]*\"|(?<!\S)\S*\d\S*", "", reason)
        gist += "".join(_STATUS.findall(reason)[:1])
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


def store_failure(connection: sa.Connection, claim: Claim, failure: Failure, handled: bool) -> None:
    """In the transaction that takes the job out of the queue."""
    row = {
        "origin": claim.identity,
        "job_id": job_id_in(claim.body),
        "handled": int(handled),
        "batch_id": claim.batch_id,
        "attempts": claim.attempts + 1,
        "body": claim.body,
    }
    insert_with_body(connection, insert_missing(connection, failed_jobs), row | failure.as_row())


def lease_on(database: Database, number: int, terms: LeaseTerms) -> RowLease:
    return RowLease(database, failed_jobs, failed_jobs.c.id == number, terms, "replaying_until")
