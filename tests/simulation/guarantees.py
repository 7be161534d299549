"""What was promised, and whether each change in the tables kept to it.

Nothing here predicts what the queue will do. The machine reports what it did, and every
job that then appears, fails or vanishes must have a cause among those reports.
"""

import math
from dataclasses import dataclass, field

import shop
from tests.simulation.host import (
    DAY,
    ON_FAILURE,
    RATE,
    RETRY_FOR,
    THEN,
    UNIQUE_FOR,
    Options,
)
from tests.simulation.seam import REDELIVER_TIMEOUT

# The figures that the manual gives.
MOST_CRASHES = MOST_CUTS = 3
MOST_FRESH_STARTS, FRESH_FOR = 20, 7 * DAY
FAILED_JOBS_KEPT, BATCH_OPEN_FOR = 30 * DAY, 3600
QUEUED, FAILED, DONE, CANCELLED = "queued", "failed", "done", "cancelled"


class Broken(AssertionError):
    pass


@dataclass(eq=False)
class Batch:
    serial: int
    # The job whose checkpoint has committed inside it.
    owner: "Job | None" = None
    ids: set = field(default_factory=set)
    last_sent_at: float = 0
    is_closed: bool = False
    may_be_cancelled: bool = False
    thens: int = 0


@dataclass(eq=False)
class Job:
    id: str
    serial: int
    # Its index, or None for a job that the queue has sent by itself.
    actor: int | None = None
    name: str = ""
    options: Options = field(default_factory=Options)
    key: object = None
    batch: Batch | None = None
    due_at: float = 0
    expires_at: float = math.inf
    state: str = QUEUED
    pages: int = 0
    is_asked_to_stop: bool = False
    is_unreadable: bool = False
    failed_at: float = 0
    # When it last started, if it may shut out its equals.
    started_at: float | None = None
    first_started_at: float = math.inf
    # The errors since its cursor last moved, and every mishap since it was sent or replayed.
    errors: int = 0
    # An outage that it meets after a day of trying spends an attempt.
    late_outages: int = 0
    mishaps: int = 0
    crashes: int = 0
    cuts: int = 0
    # It has certainly been trying, with no progress, since then.
    trying_since: float = math.inf

    def equals(self, other):
        return self is not other and (self.actor, self.key) == (other.actor, other.key)

    def __str__(self):
        return f"job {self.serial}"


class Guarantees:
    def __init__(self, system, only=None):
        self._system = system
        self._only = only
        self.is_broken = False
        self.checks = 0
        self.jobs, self.batches = {}, {}
        self.view = system.view()
        self.paused = set()
        self._starts = []
        # What may happen in this step: for a job, the states that it has cause to enter.
        self._causes = {}
        self._owed_handlers = []

    def require(self, number, holds, otherwise):
        if not holds and self._only in (None, number):
            self.is_broken = True
            raise Broken(f"Guarantee {number}: {otherwise}.")

    def among(self, *states):
        return [job for job in self.jobs.values() if job.state in states]

    def is_waiting(self, job):
        return job.state == QUEUED and self.view.jobs[job.id].token is None

    def holds(self, run):
        row = self.view.jobs.get(run.job.id)
        return row is not None and row.token == run.token

    def may(self, job, state):
        self._causes.setdefault(job, set()).add(state)

    # After each step.

    def check(self):
        self.view = view = self._system.view()
        self.checks += 1
        self.require(2, not view.doubles, "a job is stored twice")
        for job in self.among(QUEUED, FAILED):
            row = view.jobs.get(job.id)
            if row is None or row.place != job.state:
                self._check_move(job, row and row.place)
        for job_id, row in sorted(view.jobs.items(), key=lambda pair: pair[1][:4]):
            if job_id not in self.jobs:
                self._check_newcomer(job_id, row)
            self.require(2, self.jobs[job_id].state == row.place, "a job is back after its end")
        self.require(11, not self._owed_handlers, "a job failed, and on_failure was not sent")
        for batch in self.batches.values():
            is_cancelled = any(view.batches.get(each) == CANCELLED for each in batch.ids)
            self.require(10, batch.may_be_cancelled or not is_cancelled, "a batch was cancelled")
        self._causes.clear()

    def _check_move(self, job, place):
        causes = self._causes.get(job, set())
        state = place or (DONE if DONE in causes else CANCELLED)
        if state == CANCELLED and self._loses_its_batch(job):
            causes.add(CANCELLED)
        if job.state == QUEUED and self._system.now >= job.expires_at:
            causes.add(CANCELLED)
        number = 10 if job.batch and state == CANCELLED else 6 if state == FAILED else 2
        self.require(number, state in causes, f"{job} is {state} for no cause")
        if place is None and job.state == QUEUED:
            found = shop.find_job(job.id)
            is_told = found and found.state == state and (state == DONE or found.reason)
            self.require(2, is_told, f"{job} is {state}, and its record does not say so")
        if state == FAILED:
            job.failed_at = self._system.now
            self._owed_handlers += [job.serial] * (job.options.on_failure and not job.is_unreadable)
        if state == QUEUED:
            job.errors = job.late_outages = job.mishaps = job.crashes = job.cuts = job.due_at = 0
            job.first_started_at = job.trying_since = math.inf
        if state in (FAILED, CANCELLED):
            job.started_at = None
        for batch in self._batches_of(job):
            batch.is_closed |= state == DONE
            batch.may_be_cancelled |= state == CANCELLED
        job.state = state

    def _batches_of(self, job):
        return [each for each in self.batches.values() if each.owner is job and not each.is_closed]

    def _loses_its_batch(self, job):
        """Its owner is older, so an end of that in this same step has been noted by now."""
        return job.state == QUEUED and job.batch and job.batch.may_be_cancelled

    def _check_newcomer(self, job_id, row):
        serial = max(row.serials)
        self.jobs[job_id] = Job(job_id, -len(self.jobs), name=row.actor)
        if row.actor.startswith(ON_FAILURE):
            self.require(11, serial in self._owed_handlers, "on_failure was sent with no failure")
            self._owed_handlers = [each for each in self._owed_handlers if each != serial]
            return
        self.require(1, row.actor == THEN, f"job {serial} exists, and its send was not committed")
        if row.actor == THEN:
            batch = self.batches[serial]
            batch.thens += 1
            is_over = not any(job.batch is batch for job in self.among(QUEUED))
            self.require(10, batch.thens == 1, "then was sent twice")
            self.require(10, batch.is_closed and is_over, "then was sent early")

    # What a sender or an operator did.

    def note_sent(self, job):
        self.jobs[job.id] = job
        if job.batch:
            job.batch.last_sent_at = self._system.now

    def waiting_equals(self, job):
        return [each for each in self.jobs.values() if job.equals(each) and self.is_waiting(each)]

    def note_cancel_by_key(self, equals):
        for job in equals:
            self.may(job, CANCELLED)
        self.check()
        self.require(7, all(job.state == CANCELLED for job in equals), "a cancel missed an equal")

    def note_cancel(self, job, answer):
        if answer:
            self.may(job, CANCELLED)
        self.require(2, answer == self.is_waiting(job), f"the cancel of {job} answered {answer}")
        job.is_asked_to_stop = True
        self.check()
        self.require(2, not answer or job.state == CANCELLED, f"{job} outlived its cancel")

    def note_batch_cancelled(self, batch):
        batch.may_be_cancelled = True

    def note_replay(self, jobs, of_many):
        for job in jobs:
            if not (of_many and job.options.on_failure and not job.is_unreadable):
                self.may(job, QUEUED)
                job.is_asked_to_stop = False
        self.view = self._system.view()
        left_out = [job for job in jobs if job not in self._causes]
        is_left = all(self.view.jobs[job.id].place == FAILED for job in left_out)
        self.require(11, is_left, "a replay of many took a job whose on_failure was sent")
        for job in left_out:
            self.may(job, QUEUED)

    def note_purge(self):
        for job in self.among(FAILED):
            is_awaited = job.options.has("in_order") and any(map(job.equals, self.among(QUEUED)))
            if self._system.now - job.failed_at >= FAILED_JOBS_KEPT:
                self.may(job, CANCELLED)
                is_spared = job.id in self._system.view().jobs
                self.require(8, is_spared or not is_awaited, f"{job} was purged, and others wait")

    def note_chores(self):
        for job in self.among(FAILED):
            if job.is_unreadable:
                self.may(job, QUEUED)
        for batch in self.batches.values():
            is_idle = self._system.now - batch.last_sent_at >= BATCH_OPEN_FOR
            batch.may_be_cancelled |= is_idle and not (batch.is_closed or batch.owner)

    # What a worker did.

    def _will_stop(self, job):
        return job.is_asked_to_stop or bool(job.batch and job.batch.may_be_cancelled)

    def note_claims(self, runs, earlier_runs):
        now, before, after = self._system.now, self.view, self._system.view()
        for run in runs:
            job = run.job
            self.require(9, now >= job.due_at, f"{job} was taken before its time")
            self.require(9, before.jobs[job.id].queue not in self.paused, "its queue is paused")
            if job.options.has("unique") and run.worker.release.can_read(job):
                self._check_merges(job, after)
        for run in earlier_runs:
            row = after.jobs.get(run.job.id)
            if self.holds(run) and (row is None or row.token != run.token):
                is_lapsed = now - run.renewed_at >= REDELIVER_TIMEOUT * 0.9
                self.require(3, is_lapsed, f"{run.job} was taken from a live worker")
                run.job.crashes += 1
                run.job.mishaps += 1

    def _check_merges(self, kept, after):
        does_the_work = not (kept.pages or kept.is_asked_to_stop)
        for job in self.waiting_equals(kept):
            if job.id in after.jobs:
                is_plain = not (job.pages or job.mishaps or kept.mishaps or kept.pages)
                must_merge = is_plain and job.batch is kept.batch and not self._will_stop(kept)
                self.require(7, not must_merge, f"{kept} was taken, and its equal {job} is left")
            elif does_the_work and job.batch is kept.batch:
                self.may(job, CANCELLED)
                kept.expires_at = max(kept.expires_at, job.expires_at)
                for count in ("errors", "late_outages", "mishaps", "crashes", "cuts"):
                    setattr(kept, count, max(getattr(kept, count), getattr(job, count)))
                for time in ("trying_since", "first_started_at"):
                    setattr(kept, time, min(getattr(kept, time), getattr(job, time)))
            elif after.jobs[kept.id].token and not self._has_another_stand_in(job, after):
                why = "has a cursor" if kept.pages else "is to stop, or of another batch"
                self.require(7, False, f"{job} was merged into {kept}, which {why}")
                self.may(job, CANCELLED)

    def _has_another_stand_in(self, job, after):
        taken = (each for each in self.waiting_equals(job) if each.id in after.jobs)
        return any(
            after.jobs[each.id].token
            and each.batch is job.batch
            and not (each.pages or each.is_asked_to_stop)
            for each in taken
        )

    def _shut_out_by(self, job):
        since = self._system.now - UNIQUE_FOR
        others = filter(job.equals, self.jobs.values())
        return [each for each in others if each.started_at and each.started_at > since]

    def note_attempt(self, run, others):
        """After the actor's first line, or after the attempt has ended without reaching it."""
        job, options, now = run.job, run.job.options, self._system.now
        if run.running is None:
            run.is_a_repeat = options.has("unique_for") and any(
                not each.is_asked_to_stop or each.state == DONE for each in self._shut_out_by(job)
            )
            return
        self.require(14, now < job.expires_at + 0.001, f"{job} started after it had expired")
        given = (run.running.serial, run.running.stamp)
        self.require(12, given == (job.serial, -job.serial), "its arguments were mixed up")
        self.require(4, run.running.page == job.pages, f"{job} did not get its last cursor")
        if options.has("unique_for"):
            self.require(7, not self._shut_out_by(job), f"{job} repeats an equal job")
        if options.has("in_order"):
            for other in filter(job.equals, self.among(QUEUED, FAILED)):
                self.require(8, other.serial > job.serial, f"{job} started before {other}")

        def shares_a_limit(other):
            return other.actor == job.actor and (other.key == job.key or not options.per_key)

        busy = sum(shares_a_limit(each.job) for each in others if self.holds(each))
        self.require(9, busy < (options.concurrency or math.inf), "too many run at once")
        lately = sum(shares_a_limit(each) for each, at in self._starts if at > now - 60)
        self.require(9, lately < RATE or not options.has_a_rate, "too many start in a minute")
        self._starts.append((job, now))
        job.started_at, job.first_started_at = now, min(job.first_started_at, now)

    def note_pages(self, run, stored):
        """Gives whether the run's last page was committed."""
        job, is_new = run.job, len(stored) > run.job.pages
        self.require(4, stored == list(range(1, len(stored) + 1)), f"{job} did a page twice")
        self.require(3, self.holds(run) or not is_new, "a worker wrote after it lost its lease")
        if is_new:
            job.pages = len(stored)
            job.errors, job.late_outages, job.trying_since = 0, 0, math.inf
        return is_new

    def note_settled(self, run, release):
        """Before the tables are looked at again."""
        if not self.holds(run):
            return
        job = run.job
        job.is_unreadable = run.was_attempted and not release.can_read(job)
        if job.is_unreadable:
            return self.may(job, FAILED)
        # An `on_failure` or a `then` job takes no orders, and is done once its actor is called.
        if job.actor is None and run.held.called_at:
            self.may(job, DONE)
        if run.ending == "finish":
            self.may(job, DONE)
        elif self._will_stop(job) or run.is_a_repeat:
            self.may(job, CANCELLED)
        if job.crashes >= MOST_CRASHES or run.ending == "fatal":
            self.may(job, FAILED)
        if run.ending in ("error", "snooze", "outage", "cut"):
            self._check_mishap(run)

    def _check_mishap(self, run):
        job, options, now = run.job, run.job.options, self._system.now
        job.mishaps += 1
        job.errors += run.ending == "error"
        job.cuts += run.ending == "cut"
        retry_for = RETRY_FOR * options.retry_for
        at_least, at_most = run.ended_at - job.trying_since, now - job.first_started_at
        may_be_stale = job.mishaps > MOST_FRESH_STARTS or at_most >= FRESH_FOR
        job.late_outages += run.ending == "outage" and at_most >= DAY
        is_spent = job.errors > options.retries
        may_be_spent = job.errors + job.late_outages > options.retries
        may_fail, must_fail = {
            "error": (True, True)
            if options.retry_on
            else (
                (may_be_spent or may_be_stale) and at_most >= retry_for,
                is_spent and (not retry_for or at_least > retry_for),
            ),
            "snooze": (at_most >= (retry_for or DAY), at_least > (retry_for or DAY)),
            "outage": (at_most >= DAY, False),
            "cut": (job.cuts >= MOST_CUTS, False),
        }[run.ending]
        if may_fail:
            self.may(job, FAILED)
        row = self._system.view().jobs.get(job.id)
        goes_on = row is not None and row.place == QUEUED
        self.require(5, not (must_fail and goes_on), f"{job} goes on after its last {run.ending}")
        if run.ending in ("error", "snooze", "outage") and job.pages == run.pages_at_start:
            # The queue cannot count the time that a frozen worker took to write this.
            job.trying_since = min(job.trying_since + now - run.ended_at, now)
        if run.ending == "snooze":
            job.due_at = now + run.snoozed_for

    # At the end.

    def check_all_is_over(self):
        left = ", ".join(map(str, self.among(QUEUED)))
        self.require(5, not left, f"the queue never drains, with {left} in it")
        for batch in self.batches.values():
            self.require(10, batch.thens or batch.may_be_cancelled, "then was never sent")
        unended = set(self.view.batches.values()) - {DONE, CANCELLED}
        self.require(10, not unended, "a batch never ends")
