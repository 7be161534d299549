"""Holding the ledger that the jobs wrote against what was committed, and against the faults."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from benchmarks.torture_jobs import BATCH, STEPS, key_in, kind_of
from shop.brokers.claims import REPLAY_PREFIX
from shop.failed.store import KILLED_REASON
from shop.jobs.reasons import GENERIC_REASON
from tests.support.servers import BROKERS

# How long after its end a job may still be unacknowledged, on a machine that is this busy.
UNSETTLED = 1.5


class Fault(NamedTuple):
    kind: str
    # None for a fault that touches every worker.
    process: int | None
    began: float
    ended: float

    def touches(self, process):
        return self.process in (None, process)


class FailedJob(NamedTuple):
    actor: str
    # None for every actor but "torture.job".
    key: int | None
    reason: str
    origin: str


class Runs:
    """Every start of each job, and the causes that a repeat may have."""

    def __init__(self, site, faults):
        self.starts, self._ends = defaultdict(list), defaultdict(list)
        for run in sorted(site.ledger(), key=lambda run: run["at"]):
            self.starts[run["key"]].append(run)
        for end in site.ledger("end") + site.ledger("retry"):
            self._ends[end["key"], end["process"]].append(end["at"])
        self._lock_waits = defaultdict(list)
        for wait in site.ledger("locked out"):
            self._lock_waits[wait["process"]].append((wait["at"], wait["at"]))
        # One that freezes in mid-commit can hold the others up inside SQLite, where they note nothing.
        is_sqlite = site.backend == "sqlite"
        self._shared_waits = [
            (fault.began, fault.ended) for fault in faults if is_sqlite and fault.kind == "freeze"
        ]
        self._faults = faults
        self._retries = Counter(site.keys("retry"))
        lease = site.runtime.queues.named("async").terms.length
        rows = site.ledger("made a row")
        self.late_rows = made_on_thawing(rows, faults, lease)
        moved_twice = self.late_rows | made_again_after_a_fault(rows, faults)
        self._doubled = _forwarded_and_left(site, lease) + moved_twice

    def _met_a_fault(self, run):
        ends = (at for at in self._ends[run["key"], run["process"]] if at >= run["at"])
        ended = min(ends, default=None)
        waits = self._lock_waits[run["process"]] + self._shared_waits
        return may_repeat(run["process"], run["at"], ended, self._faults, waits)

    def possible_copies(self, key):
        return self._doubled[key] + sum(map(self._met_a_fault, self.starts[key]))

    def unexplained(self, replayed):
        """Only a job that is always refused was ever replayed."""
        repeats = Counter()
        for key, starts in self.starts.items():
            unharmed = sum(not self._met_a_fault(earlier) for earlier in starts[:-1])
            left = unharmed - self._retries[key] - self._doubled[key]
            repeats[kind_of(key) == "refused"] += max(0, left)
        return repeats[False] + max(0, repeats[True] - replayed)


def audit(site, faults, replayed, unreadable):
    senders = dict(site.sql("SELECT batch, sender FROM torture_batches"))
    committed = {batch * BATCH + offset for batch in senders for offset in range(BATCH)}
    faults = faults + [
        Fault("crash", each["process"], each["at"], each["at"]) for each in site.ledger("suicide")
    ]
    runs = Runs(site, faults)
    done = {key for key in site.keys("end") if kind_of(key) != "refused"}
    failed_jobs = failed_jobs_in(site)
    failed = Counter(job.key for job in failed_jobs if job.key is not None)
    never_replayed = Counter(
        job.key for job in failed_jobs if not job.origin.startswith(REPLAY_PREFIX)
    )
    listed_again = sum(
        site.backend in BROKERS
        and is_listed_again_for_a_copy(rows, never_replayed[key], runs.possible_copies(key))
        for key, rows in failed.items()
    )
    counts = {
        "committed": len(committed),
        "done": len(done),
        "failed": len(failed),
        "replayed": replayed,
        "listed again": listed_again,
        "listed unread": len(
            site.sql("SELECT id FROM shop_failed_jobs WHERE description = 'torture.job'")
        ),
        "unreadable": unreadable,
        "repeats": sum(len(starts[1:]) for starts in runs.starts.values()),
        "rows made on thawing": runs.late_rows.total(),
        **Counter(fault.kind for fault in faults),
    }
    wrongs = {
        "lost": len(committed - done - failed.keys()),
        "sound jobs failed": [job for job in failed_jobs if not had_to_fail(job)],
        "failed twice": sum(rows > 1 for rows in failed.values()) - listed_again,
        "ran though rolled back": sum(
            run["sender"] != senders.get(key // BATCH)
            for key, starts in runs.starts.items()
            for run in starts
        ),
        "repeated with no fault": runs.unexplained(replayed),
        "unreadable and not kept once": abs(
            unreadable - sum(job.actor == "unknown" for job in failed_jobs)
        ),
        "out of order": _out_of_order(site, senders),
        "then not sent once, or early": _wrong_thens(site, senders),
        "counted wrongly": _counted_wrongly(site),
    }
    return counts, {name: count for name, count in wrongs.items() if count}


def is_listed_again_for_a_copy(rows, never_replayed, possible_copies):
    """A fault can leave a copy in a broker. If the first was replayed by then, both are listed."""
    return 1 < rows <= 1 + possible_copies and never_replayed <= 1


def may_repeat(process, began, ended, faults, lock_waits):
    """Whether a fault struck a run's process before its outcome was sure to be written."""
    settled = math.inf if ended is None else ended + UNSETTLED
    # No job can be acknowledged while another process holds SQLite's lock.
    for since, until in sorted(lock_waits):
        if since <= settled:
            settled = max(settled, until + UNSETTLED)
    return any(
        fault.touches(process) and fault.ended >= began - UNSETTLED and fault.began <= settled
        for fault in faults
    )


def made_on_thawing(rows, faults, lease):
    """A worker that freezes as it makes a broker's job a row may bring it back after its end."""
    thaws = defaultdict(list)
    for fault in faults:
        if fault.kind == "freeze" and fault.ended - fault.began > lease:
            thaws[fault.process].append(fault.ended)
    return Counter(
        row["key"]
        for row in rows
        if any(abs(row["at"] - thaw) < UNSETTLED for thaw in thaws[row["process"]])
    )


def made_again_after_a_fault(rows, faults):
    """A fault as a job becomes a row can lose the acknowledgement, so that it is delivered again."""
    struck, again = set(), Counter()
    for row in sorted(rows, key=lambda row: row["at"]):
        if row["key"] in struck:
            struck.remove(row["key"])
            again[row["key"]] += 1
        if any(
            fault.touches(row["process"]) and abs(fault.began - row["at"]) < UNSETTLED
            for fault in faults
        ):
            struck.add(row["key"])
    return again


def _forwarded_and_left(site, lease):
    """A sender that is killed after publishing, or outlasts its lease, leaves the rows as well."""
    ends = site.ledger("forwarded")
    return Counter(
        key
        for began in site.ledger("forward")
        if not any(
            end["process"] == began["process"] and 0 <= end["at"] - began["at"] < lease
            for end in ends
        )
        for key in began["key"]
    )


def failed_jobs_in(site):
    """Keys come from bodies, as a killer that meets a fourth crash is listed with no description."""
    rows = site.sql("SELECT actor, body, reason, origin FROM shop_failed_jobs")
    return [
        FailedJob(actor, key_in(bytes(body)), reason, origin)
        for actor, body, reason, origin in rows
    ]


def had_to_fail(job):
    if job.key is None:
        return job.actor == "unknown"
    reasons = {"killer": KILLED_REASON, "refused": GENERIC_REASON}
    return job.reason == reasons.get(kind_of(job.key))


def _counted_wrongly(site):
    return sum(counted != STEPS for (counted,) in site.sql("SELECT counted FROM torture_batches"))


def _out_of_order(site, batches):
    # The sender gives each of three keys every third batch.
    expected = {(batch % 3, batch, batch // 3) for batch in batches}
    return len(expected ^ set(site.sql("SELECT order_key, batch, place FROM torture_turns")))


def _wrong_thens(site, batches):
    runs = site.ledger("then")
    sent = Counter(batch for batch, _ in {(run["key"], run["job"]) for run in runs})
    return sum(sent[batch] != 1 for batch in batches) + sum(run["ended"] != 2 for run in runs)
