"""Telling someone, directly and not through a queue.

Each topic has a row, so that any number of workers and crontabs send one alert
for it, repeat it hourly, and end with one notice of recovery.
"""

import logging
import socket
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import sqlalchemy as sa

from shop.actors.notify import channels
from shop.actors.notify.channels import checked_urls
from shop.brokers.sql.counting import count_up_to
from shop.db.deadlines import waiting_at_most
from shop.db.dialects import insert_missing, now, upsert
from shop.db.leases import LeaseTerms, RowLease, heartbeat
from shop.db.tables import alerts
from shop.errors import Unavailable
from shop.failed.listing import COUNT_CAP
from shop.health.doctor import ALERT_URLS, TIMEOUT
from shop.health.findings import Finding
from shop.health.incidents import incidents, longest_wait
from shop.health.marker import Marker
from shop.health.servers import is_blocking, unwritable_databases
from shop.health.stats import gather_stats
from shop.host.runtime import Runtime

log = logging.getLogger("shop.health")

CHECK_EVERY = 10.0
_HOUR = 3600
# A problem that comes back within the hour keeps its alert open, or flapping would flood.
_CLOSED, _OPEN, _REOPENED = 0, 1, 2
_UNSENT = {"is_open": _CLOSED, "sent_at": 0, "busy_until": 0}
# The row whose lease is the right to send.
_SENDING = "(sending)"
_TERMS = LeaseTerms(30)
_SECOND_LOOK_AFTER = 3.0
# By the name of their file in the data folder: the checks, and the words for their recovery.
_OUTAGE = ".outage-alert"
_BLOCKING = {
    _OUTAGE: (("database",), "the database"),
    ".settings-alert": (("migrations", "settings"), "the settings"),
}
_TOPICS = {
    "database": "the failed jobs' database",
    "broker": "the broker",
    "broker-filling": "the broker",
    "mailer-held": "the mail server",
    "crash-loop": "the workers",
    "expiring": "expired jobs",
    "import-stopped": "imports",
    "import-refused": "imports",
    "long-job": "long jobs",
    "actor-failing": "failed jobs",
    "unserved": "the queue %(queue)s",
    "behind": "the queue %(queue)s",
    "at-limit": "the queue %(queue)s",
    "long-hold": "the queue %(queue)s",
    "failed-jobs": "failed jobs",
    "task-failed": "the task %(task).170s",
    "task-late": "the schedule",
    "task-slow": "the schedule",
}


def are_wanted(runtime: Runtime) -> bool:
    return bool(runtime.config.get(ALERT_URLS))


def check_urls(runtime: Runtime) -> None:
    if are_wanted(runtime):
        checked_urls(runtime.config, ALERT_URLS)


def check_and_alert(runtime: Runtime) -> None:
    """A worker's look."""
    if findings := _outages(runtime):
        # A server that merely restarts is not worth waking someone.
        time.sleep(_SECOND_LOOK_AFTER)
        findings = _outages(runtime)
    if not any(is_blocking(runtime, each) for each in findings):
        stats = gather_stats(runtime, failed_cap=COUNT_CAP, counting=partial(count_up_to, cap=1))
        findings += incidents(runtime, stats, longest_wait(runtime))
    alert_of(runtime, findings, in_worker=True)


def _outages(runtime: Runtime) -> list[Finding]:
    with waiting_at_most(TIMEOUT):
        return [each for each in unwritable_databases(runtime) if each.check == "database"]


def alert_of(runtime: Runtime, findings: Sequence[Finding], in_worker: bool = False) -> None:
    """Also when the database cannot be written, nor note what was sent."""
    for name, (checks, words) in _BLOCKING.items():
        # A worker does not check the settings, and so cannot say that they have recovered.
        if in_worker and name != _OUTAGE:
            continue
        # One server may be cut off while another, on the same folder, is not.
        marker = Marker(runtime.config.data_folder / f"{name}-{socket.gethostname()}")
        if blocking := [
            each for each in findings if each.check in checks and is_blocking(runtime, each)
        ]:
            with marker.at_most_every(_HOUR) as is_due:
                if is_due:
                    _send(runtime, blocking, [])
            return
        with marker.removing() as was_there:
            if was_there:
                _send(runtime, [], [words])
    _update_topics(runtime, findings)


def _update_topics(runtime: Runtime, findings: Sequence[Finding]) -> None:
    problems = defaultdict(list)
    for finding in findings:
        if finding.check in _TOPICS:
            problems[_TOPICS[finding.check] % finding.facts].append(finding)
    if not _due(runtime, problems):
        return
    with runtime.database.write(lock_wait=5) as connection:
        connection.execute(insert_missing(connection, alerts).values(topic=_SENDING, **_UNSENT))
    lease = RowLease(runtime.database, alerts, alerts.c.topic == _SENDING, _TERMS, "busy_until")
    if not lease.acquire():
        return
    # Again, as the last holder may just have sent them. If sending raises, the lease runs out
    # and someone tries again.
    if due := _due(runtime, problems):
        with heartbeat(lease.renew, _TERMS.renew_every):
            _send(
                runtime,
                [finding for topic in due for finding in problems.get(topic, ())],
                [topic for topic in due if topic not in problems],
            )
    with runtime.database.write() as connection:
        for topic, state in due.items():
            changes = {"is_open": state} | ({"sent_at": now()} if state else {})
            upsert(connection, alerts, {"topic": topic, **_UNSENT, **changes}, changes)
        lease.release(connection)


def _due(runtime: Runtime, problems: Collection[str]) -> dict[str, int]:
    """The topics that need a message now, each with its state after it."""
    with runtime.database.read() as connection:
        rows = connection.execute(sa.select(alerts, now().label("moment")))
        known = {row.topic: row for row in rows}
    return {
        topic: state
        for topic in sorted({*problems, *known})
        if (state := _next_state(known.get(topic), topic in problems)) is not None
    }


def _next_state(row: sa.Row[Any] | None, is_wrong: bool) -> int | None:
    """The state after the message that is due now, if one is."""
    is_recent = row is not None and row.moment - row.sent_at < _HOUR
    if row is None or row.is_open == _CLOSED:
        return (_REOPENED if is_recent else _OPEN) if is_wrong else None
    if is_wrong:
        return None if is_recent else row.is_open
    return None if is_recent and row.is_open == _REOPENED else _CLOSED


def _send(runtime: Runtime, findings: Sequence[Finding], recovered: Sequence[str]) -> None:
    lines = [f"{finding.problem} {finding.remedy}" for finding in findings]
    lines += [f"Recovered: {topic}." for topic in recovered]
    shop = urlsplit(runtime.config.default_uri).hostname
    title = f"{shop}: background jobs {'need attention' if findings else 'have recovered'}"
    urls = checked_urls(runtime.config, ALERT_URLS)
    refusing = [
        n for n, url in enumerate(urls, 1) if not channels.post([url], "\n".join(lines), title)
    ]
    if len(refusing) == len(urls):
        raise Unavailable(f"No service of {ALERT_URLS} accepted the alert.")
    # It counts as sent, or one broken service would make the others repeat it without end.
    for number in refusing:
        log.warning("Service number %d of %s did not accept an alert.", number, ALERT_URLS)
