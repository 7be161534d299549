"""What is kept of a job that has failed for good, and its row in the failed table."""

import hashlib
import re

from shop.db.database import Database
from shop.db.dialects import now, storable
from shop.db.leases import LeaseTerms, RowLease
from shop.db.tables import NAME_LENGTH, failed_jobs
from shop.jobs.outcomes import Failure
from shop.jobs.reasons import EXCEPTION_BYTES, REASON_LENGTH
from shop.texts import wordings_of

# A server's status code is part of a cause. The same number as an order's is not.
_STATUS = re.compile(r"(?i)\b(?:answered|returned|http|smtp|status|code|error)\W{1,3}([45]\d\d)\b")
# Addresses, ids and quoted values differ from one victim of an outage to the next.
_PARTICULAR = re.compile(r'\S*@\S*|"[^"]*"|(?<!\S)\S*\d\S*')


def common_part_of(reason: str) -> str:
    """What holds for every job that has failed of the same cause."""
    status = "".join(_STATUS.findall(reason)[:1])
    return _PARTICULAR.sub(
        lambda found: found[0] if found[0].strip(".,:;()") == status else "…", reason
    )


def row_of(failure: Failure) -> dict[str, object]:
    reason = storable(failure.reason, REASON_LENGTH)
    description = storable(failure.description, 1000) or failure.actor
    gist = _PARTICULAR.sub("", reason)
    gist += "".join(_STATUS.findall(reason)[:1])
    exception = storable(failure.exception, EXCEPTION_BYTES).encode()[:EXCEPTION_BYTES]
    return {
        "queue": failure.queue,
        "actor": failure.actor,
        "description": description,
        "reason": reason,
        "wordings": wordings_of(description, reason),
        "exception": exception.decode(errors="ignore"),
        "cause": hashlib.sha256(repr((failure.actor, failure.kind, gist)).encode()).hexdigest()[
            :32
        ],
        "error": failure.error and storable(failure.error, NAME_LENGTH),
        "subject": failure.subject,
        "failed_at": now(),
    }


def lease_on(database: Database, number: int, terms: LeaseTerms) -> RowLease:
    return RowLease(database, failed_jobs, failed_jobs.c.id == number, terms, "replaying_until")
