"""Holding the ledger that the jobs wrote against what was committed.

No repeat is excused by its time. It needs evidence about that very job.
"""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from benchmarks.torture_jobs import BATCH, STEPS, key_in, kind_of
from shop.jobs.reasons import GENERIC_REASON, KILLED_REASON


class FailedJob(NamedTuple):
    actor: str
    # None for every actor but "torture.job".
    key: int | None
    reason: str


@dataclass
class Run:
    token: int
    sender: int
    # The origin of the replay that it belongs to, if any.
    replay: str | None
    # Lines of the ledger, which has them in the order of their writes.
    began: int
    ended: int | None = None
    asked_for_a_retry: bool = False


class Evidence:
    def __init__(self, entries):
        self.runs = defaultdict(list)
        # For each of these events, how often each job met it, and under which claims.
        self._counts, self._claims = defaultdict(Counter), defaultdict(set)
        for line, entry in enumerate(entries):
            event, key = entry["event"], entry["key"]
            if event == "start":
                self.runs[key].append(Run(entry["token"], entry["sender"], entry["replay"], line))
            elif event in ("end", "retry"):
                run = next(each for each in self.runs[key][::-1] if each.token == entry["token"])
                run.ended, run.asked_for_a_retry = line, event == "retry"
            elif event in ("settled", "acknowledged", "lapsed", "delivered again"):
                self._counts[event].update(job for job, _ in key)
                self._claims[event].update(map(tuple, key))

    def copies(self, key):
        """How often a broker has delivered it again, though it was acknowledged."""
        return min(self._counts["delivered again"][key], self._counts["acknowledged"][key])

    def replays(self, key):
        return len({run.replay for run in self.runs[key]} - {None})

    def _met(self, key, run, *events):
        return any((key, run.token) in self._claims[event] for event in events)

    def unexplained_repeats(self, key):
        """A run whose claim was settled has spent the job, unless it asked for a retry."""
        runs = self.runs[key]
        spent = sum(
            self._met(key, run, "settled", "acknowledged") and not run.asked_for_a_retry
            for run in runs
        )
        under_one_claim = len(runs) - len({run.token for run in runs})
        return under_one_claim + max(0, spent - 1 - self.replays(key) - self.copies(key))

    def unexplained_overlaps(self, key):
        """A broker's lease is lost when it delivers the job again."""
        if len(self.runs[key]) < 2 or self._counts["delivered again"][key]:
            return 0
        return sum(
            (first.ended or 0) > second.began
            and not (self._met(key, first, "lapsed") or self._met(key, second, "lapsed"))
            for first, second in combinations(self.runs[key], 2)
        )


def audit(site, faults, replayed, unreadable):
    senders = dict(site.sql("SELECT batch, sender FROM torture_batches"))
    committed = {batch * BATCH + offset for batch in senders for offset in range(BATCH)}
    entries = list(map(json.loads, (site.folder / "ledger").read_text().split("\n")[:-1]))
    evidence = Evidence(entries)
    runs, events = evidence.runs, Counter(entry["event"] for entry in entries)
    ended = {entry["key"] for entry in entries if entry["event"] == "end"}
    done = {key for key in ended if kind_of(key) != "refused"}
    failed_jobs = failed_jobs_in(site)
    failed = Counter(job.key for job in failed_jobs if job.key is not None)
    # If the first was replayed before its copy failed, both are listed.
    listed_again = sum(
        1 < rows <= 1 + min(evidence.copies(key), evidence.replays(key))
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
        "repeats": sum(len(starts[1:]) for starts in runs.values()),
        "crash": events["suicide"],
        **faults,
    }
    wrongs = {
        "lost": len(committed - done - failed.keys()),
        "sound jobs failed": [job for job in failed_jobs if not had_to_fail(job)],
        "failed twice": sum(rows > 1 for rows in failed.values()) - listed_again,
        "ran though rolled back": sum(
            run.sender != senders.get(key // BATCH)
            for key, starts in runs.items()
            for run in starts
        ),
        "repeated with no evidence": sum(map(evidence.unexplained_repeats, list(runs))),
        "overlapped with no lost lease": sum(map(evidence.unexplained_overlaps, list(runs))),
        "replayed unasked": max(0, sum(map(evidence.replays, list(runs))) - replayed),
        "unreadable and not kept once": abs(
            unreadable - sum(job.actor == "unknown" for job in failed_jobs)
        ),
        "out of order": _out_of_order(site, senders),
        "then not sent once, or early": _wrong_thens(site, senders),
        "counted wrongly": _counted_wrongly(site),
    }
    return counts, {name: count for name, count in wrongs.items() if count}


def failed_jobs_in(site):
    """Keys come from bodies, as a killer that meets a fourth crash is listed with no description."""
    rows = site.sql("SELECT actor, body, reason FROM shop_failed_jobs")
    return [FailedJob(actor, key_in(bytes(body)), reason) for actor, body, reason in rows]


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
