"""A job's record: its attempts, and for one that is kept, how it ended.

A plain job that succeeds at once gets one as it ends, in `brokers/sql/history.py`. Any other has
one for as long as it is in the queue or among the failed jobs, and then for as long as it is kept.
"""

import json
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from shop.brokers.codec import actor_named_in, job_id_in
from shop.brokers.sql import inserting
from shop.db.bulk import insert_rows
from shop.db.dialects import now, read_clock
from shop.db.tables import job_records
from shop.host import registry
from shop.host.runtime import Runtime
from shop.jobs.ending import Ending
from shop.jobs.outcomes import Attempt, Entry
from shop.texts import with_wording, wordings_of

# After this long the purge looks whether a record that is not kept is still needed.
DAY = 86400
_MOST_ATTEMPTS = 20
_EXCEPTION_LENGTH = 8000

_c = job_records.c


def history_from(text: str | None) -> list[Attempt]:
    return [
        Attempt(started_at, ended_at, outcome, with_wording(reason, (more or [None])[0]), exception)
        for started_at, ended_at, outcome, reason, exception, *more in json.loads(text or "[]")
    ]


def history_text(history: Sequence[Attempt]) -> str:
    return json.dumps(
        [
            (
                *each[:4],
                each.exception and each.exception[-_EXCEPTION_LENGTH:],
                wordings_of(each.reason),
            )
            for each in history[-_MOST_ATTEMPTS:]
        ]
    )


def write_records(_runtime: Runtime, connection: sa.Connection, endings: Sequence[Ending]) -> None:
    entries = [each.outcome.entry for each in endings if each.outcome.entry]
    if not entries:
        return
    moment = read_clock(connection)
    # By whether they may exist already, and by their columns.
    alike: dict[tuple[bool, tuple[str, ...]], list[dict[str, Any]]] = {}
    unwanted = []
    # Read here and not when the job began, or what was erased meanwhile would be written back.
    added_to = [each.job_id for each in entries if each.exists and each.is_added_to]
    stored = sa.select(_c.job_id, _c.history).where(_c.job_id.in_(added_to)).with_for_update()
    histories = {job_id: text for job_id, text in connection.execute(stored)} if added_to else {}
    for entry in entries:
        row = _row(entry, moment)
        if row and entry.is_added_to:
            earlier = history_from(histories.get(entry.job_id))
            row["history"] = history_text([*earlier, *entry.attempts])
        if row is None:
            unwanted.append(entry.job_id)
        else:
            alike.setdefault((entry.exists, tuple(row)), []).append(row)
    for (may_exist, _), rows in alike.items():
        insert_rows(connection, job_records, rows, duplicates="update" if may_exist else "skip")
    if unwanted:
        connection.execute(sa.delete(job_records).where(_c.job_id.in_(unwanted)))


def _row(entry: Entry, moment: float) -> dict[str, Any] | None:
    row = {"job_id": entry.job_id, "queue": entry.queue, "actor": entry.actor}
    if wordings := wordings_of(*entry.values.values()):
        entry.values["wordings"] = wordings
    if entry.state is None:
        times = {"trying_since": moment - entry.trying_for, "expires_at": moment + DAY}
        return row | entry.values | times
    ended = {"state": entry.state, "token": None, "cursor_value": None, "failure": None}
    if entry.keep:
        return row | entry.values | ended | {"ended_at": moment, "expires_at": moment + entry.keep}
    if entry.may_come_again:
        return (
            row
            | ended
            | dict.fromkeys(("history", "reason", "wordings"))
            | {"expires_at": moment + DAY}
        )
    return None


def send_with_a_record(
    connection: sa.Connection, row_name: str, queue: str, body: bytes, **values: Any
) -> str:
    """For the jobs that the queue sends by itself, `on_failure` and `then`. Gives the job's id."""
    # Its body is not decoded, since that may be what has killed a worker.
    names = {"queue": queue, "job_id": job_id_in(body), "actor": actor_named_in(body)}
    row: dict[str, Any] = {"body": body, "has_record": 1}
    if known := registry.actors.named(names["actor"]):
        row["priority"] = known.value.level
        row["expires_at"] = now() + known.value.expires_in if known.value.expires_in else None
    inserting.insert_once(connection, row_name, None, **row)
    connection.execute(sa.insert(job_records).values(expires_at=now() + DAY, **names, **values))
    return names["job_id"]
