"""Everything that can happen to a job, as steps that Hypothesis puts in any order."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from itertools import count

from greenlet import greenlet
from hypothesis import note
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import shop
from tests.simulation import host, seam
from tests.simulation.guarantees import CANCELLED, FAILED, QUEUED, Batch, Guarantees, Job
from tests.simulation.host import DAY, HOUR, KEYS, Release, Version

ENDINGS = ("finish", "error", "snooze", "long snooze", "hold", "key hold", "fatal", "outage", "cut")
# What a job does at every attempt, once the queue is left to drain.
FATES = (
    *("finish",) * 24,
    *("error", "error", "long snooze", "long snooze", "crash", "page and error", "page and crash"),
)
_SNOOZES = {"snooze": 200, "hold": 200, "key hold": 200, "long snooze": 3 * DAY}
_ROUNDS_FOR_A_JOB, _MOST_IDLE_ROUNDS = 100, 30

any_index = st.integers(0, 5)
seldom = st.sampled_from([False, False, False, True])
any_job = st.tuples(st.sampled_from([0, 0, 1]), st.sampled_from(KEYS), st.sampled_from(FATES))
any_wait = st.sampled_from([3, 70, 300, 3 * HOUR, 25 * HOUR, 25 * HOUR, 31 * DAY])


@dataclass(eq=False)
class Worker:
    release: Release
    runs: list = field(default_factory=list)
    is_frozen: bool = False
    is_stopping: bool = False


@dataclass(eq=False)
class Run:
    """One claim on one job."""

    job: Job
    token: int
    held: object
    worker: Worker
    renewed_at: float
    coroutine: greenlet | None = None
    running: host.Running | None = None
    batch: Batch | None = None
    pages_at_start: int = 0
    ending: str | None = None
    ended_at: float = 0
    snoozed_for: float = 0
    is_a_repeat: bool = False

    @property
    def was_attempted(self):
        return self.coroutine is not None

    @property
    def is_running(self):
        return self.was_attempted and not self.coroutine.dead


class _RollBack(Exception):
    pass


def _pick(choices, index):
    return choices[index % len(choices)]


class Shop(RuleBasedStateMachine):
    def __init__(self, system, only=None):
        super().__init__()
        system.reset()
        self.system = system
        self.promises = Guarantees(system, only)
        self.serials = count(1)
        self.fates = {}
        self.workers, self.dead_runs = [], []
        # Errors quote the present customer. `erased` has those who must stay forgotten.
        self.customer, self.erased = 0, []

    @initialize(
        options=st.tuples(host.any_options, host.any_options),
        has_both=st.booleans(),
        jobs=st.lists(any_job, max_size=2),
    )
    def open_the_shop(self, options, has_both, jobs):
        """Unless it `has_both`, the earlier release lacks the first actor."""
        versions = [Version(each, (name,)) for each, name in zip(options, "ab", strict=True)]
        self.release = Release(self.system, versions)
        self.earlier = self.release if has_both else Release(self.system, [None, versions[1]])
        self.workers = [Worker(self.release), Worker(self.earlier)]
        self.send(jobs)

    def _check(self):
        self.promises.check()
        self.system.advance(0.01)

    def _become(self, release):
        self.system.install(release.code)
        return release

    def _runs(self, awake_only=True):
        awake = (each for each in self.workers if not (awake_only and each.is_frozen))
        return [run for worker in awake for run in worker.runs]

    def _running(self):
        return [run for run in self._runs() if run.is_running]

    # Senders.

    def _send(self, release, wanted, batch=None, **options):
        """Gives the job, for the caller to note once it is committed."""
        index, key, fate = wanted
        index = index if release.actors[index] else 1
        serial, actor = next(self.serials), release.actors[index]
        declared = release.versions[index].options
        if declared.has_priorities:
            options["priority"] = ("normal", "low", "high")[serial % 3]
        sent = actor.send_with_options(args=release.arguments(index, key, serial), **options)
        self.fates[serial] = fate
        due_at = self.system.now + options.get("delay", timedelta()).total_seconds()
        job = Job(sent.message_id, serial, index, actor.actor_name, declared, key, batch, due_at)
        job.expires_at = due_at + host.EXPIRES if declared.expires else math.inf
        return job

    @rule(
        jobs=st.lists(any_job, min_size=1, max_size=3),
        delay=st.sampled_from([0, 0, 0, 200]),
        how=st.sampled_from(["plainly", "plainly", "in a batch", "rolled back", "by earlier code"]),
    )
    def send(self, jobs, delay=0, how="plainly"):
        release = self._become(self.earlier if how == "by earlier code" else self.release)
        send = partial(self._send, release, delay=timedelta(seconds=delay))
        sent = []
        if how == "rolled back":
            with suppress(_RollBack), shop.transaction():
                list(map(send, jobs))
                raise _RollBack
        elif how == "in a batch":
            batch = self._new_batch()
            with shop.batch(then=release.then.message(batch.serial)) as opened:
                sent = [send(each, batch) for each in jobs]
            batch.ids, batch.is_closed = {opened.id}, True
        else:
            sent = list(map(send, jobs))
        for job in sent:
            self.promises.note_sent(job)
        self._check()

    def _send_again(self, job):
        if job.actor is not None:
            self.send([(job.actor, job.key, "finish")])

    @precondition(lambda self: self.promises.among(QUEUED))
    @rule(
        index=any_index,
        every=st.sampled_from([0, 300, 25 * HOUR]),
        times=st.sampled_from([1, 2, 3]),
        how=st.sampled_from(ENDINGS),
    )
    def send_again(self, index, every, times, how):
        """As a recurring task does. Jobs that meet their equals are too rare among plain sends."""
        job = _pick(self.promises.among(QUEUED), index)
        for _ in range(times):
            self.wait(every)
            self._send_again(job)
            self.work(0, index, 0, how, again=False)

    def _new_batch(self):
        batch = Batch(next(self.serials), last_sent_at=self.system.now)
        self.promises.batches[batch.serial] = batch
        return batch

    @rule(index=any_index, replace=st.booleans(), by_earlier_code=seldom)
    def cancel_by_key(self, index, replace, by_earlier_code):
        release = self._become(self.earlier if by_earlier_code else self.release)
        unique = [
            job
            for job in self.promises.among(QUEUED)
            if "unique" in (job.options.keyed or "") and release.actors[job.actor]
        ]
        if not unique:
            return
        actor, key = _pick(unique, index).actor, _pick(KEYS, index)
        equals = self.promises.waiting_equals(Job("", 0, actor, key=key))
        if replace:
            self.promises.note_sent(self._send(release, (actor, key, "finish"), replace=True))
        else:
            release.actors[actor].cancel(key=key)
        self.promises.note_cancel_by_key(equals)

    # Operators.

    @precondition(lambda self: self.promises.among(QUEUED))
    @rule(index=any_index, send_again=st.booleans())
    def cancel(self, index, send_again):
        self._become(self.release)
        job = _pick(self.promises.among(QUEUED), index)
        self.promises.note_cancel(job, shop.cancel_job(job.id))
        if send_again:
            self._send_again(job)

    @precondition(lambda self: self.promises.batches)
    @rule(index=any_index)
    def cancel_batch(self, index):
        self._become(self.release)
        batch = _pick(list(self.promises.batches.values()), index)
        if sum(map(shop.cancel_batch, batch.ids)):
            self.promises.note_batch_cancelled(batch)
        self._check()

    @precondition(lambda self: self.promises.among(FAILED))
    @rule(index=any_index, how=st.sampled_from(["replay", "replay all", "remove", "purge"]))
    def deal_with_failed_jobs(self, index, how):
        self._become(self.release)
        failed = self.promises.among(FAILED)
        job = _pick(failed, index)
        if how == "purge":
            self.system.purge()
            self.promises.note_purge()
        elif how == "remove":
            self.system.remove(job.id)
            self.promises.may(job, CANCELLED)
        else:
            self.system.replay(job.id if how == "replay" else None)
            self.promises.note_replay([job] if how == "replay" else failed, how == "replay all")
        self._check()

    @rule(queue=st.sampled_from(["other", "async"]), paused=seldom)
    def pause(self, queue, paused):
        self.system.pause(queue, paused)
        (self.promises.paused.add if paused else self.promises.paused.discard)(queue)

    @precondition(lambda self: any(job.errors for job in self.promises.jobs.values()))
    @rule()
    def forget(self):
        self._become(self.release)
        address = f"customer{self.customer}@example.com"
        shop.forget(address)
        # An error that is yet to be written was never there to be erased.
        if not any(run.ending in ("error", "fatal") for run in self._runs(awake_only=False)):
            self.erased.append(address)
        self.customer += 1
        self._check()

    @rule(
        actor=st.sampled_from([0, 0, 1]),
        how=st.sampled_from(["rename", "move", "swap parameters", "drop aliases"]),
        restart=st.booleans(),
    )
    def deploy(self, actor, how, restart):
        """At most two releases are at work, so older workers are killed."""
        if how == "drop aliases" and not self._may_drop_aliases(actor):
            return
        for worker in self.workers:
            if worker.release is not self.release:
                self._kill(worker)
        versions = list(self.release.versions)
        versions[actor] = versions[actor].changed(how)
        self.earlier, self.release = self.release, Release(self.system, versions)
        if restart:
            self._kill(self.workers[0])

    def _may_drop_aliases(self, actor):
        """As the manual has it: once the jobs of a former name, and their keys, are gone."""
        name, long_ago = self.release.versions[actor].names[-1], self.system.now - host.UNIQUE_FOR
        return not any(
            job.actor == actor
            and job.name != name
            and (job.state in (QUEUED, FAILED) or (job.started_at or 0) > long_ago)
            for job in self.promises.jobs.values()
        )

    # Workers.

    @rule(worker=st.sampled_from([0, 0, 1]), lane=any_index, room=st.sampled_from([1, 1, 3]))
    def take(self, worker, lane, room):
        """It starts the first job that it takes, and buffers the others."""
        for run in self._take(self.workers[worker], lane, room)[:1]:
            self._start(run)

    @rule(
        worker=st.sampled_from([0, 0, 1]),
        lane=any_index,
        pages=any_index,
        how=st.sampled_from(ENDINGS),
        again=seldom,
    )
    def work(self, worker, lane, pages, how, again):
        """One whole attempt, which most long sequences are made of. An equal may be sent `again`."""
        for run in self._take(self.workers[worker], lane, 1):
            self._start(run)
            if run.is_running and pages > 3:
                self._do_a_page(run)
            if again:
                self._send_again(run.job)
            if run.is_running:
                self._end(run, how)
            self._settle([run])

    def _take(self, worker, lane, room):
        if worker.is_frozen:
            return []
        self._become(worker.release)
        earlier = self._runs(awake_only=False) + self.dead_runs
        lanes = self.system.due_lanes()
        self.promises.note_claims([], earlier)
        self.promises.check()
        taken = self.system.claim(_pick(lanes, lane), room) if lanes and room else []
        jobs, now = self.promises.jobs, self.system.now
        runs = [Run(jobs[job_id], token, held, worker, now) for job_id, token, held in taken]
        self.promises.note_claims(runs, earlier)
        worker.runs += runs
        self._check()
        return runs

    def _start(self, run):
        worker = run.worker
        self._become(worker.release)
        others = [each for each in self._runs(awake_only=False) if each.is_running]
        run.pages_at_start = run.job.pages
        run.coroutine = greenlet(partial(self.system.attempt, run.held, lambda: worker.is_stopping))
        run.running = run.coroutine.switch()
        self.promises.note_attempt(run, others)
        if run.running and run.running.batch_serial:
            self._open_batch(run, self.promises.batches[run.running.batch_serial])
        self._check()

    def _order(self, run, order):
        self._become(run.worker.release)
        run.coroutine.switch(order)
        run.ended_at = self.system.now
        if run.coroutine.dead and run.batch and not run.batch.owner:
            run.batch.may_be_cancelled = True

    def _open_batch(self, run, batch):
        run.batch = batch
        self._order(run, lambda running: running.open_batch(run.worker.release, batch.serial))
        batch.ids.add(run.running.batch.id)

    def _close_batch(self, run):
        batch, run.batch = run.batch, None
        batch.is_closed |= self.promises.holds(run) or not batch.owner
        self._order(run, host.Running.close_batch)

    def _do_a_page(self, run, child=None, commits=True):
        # A batch whose block has ended once has had all of its pages.
        if run.batch and run.batch.is_closed:
            self._close_batch(run)
        sent, batch, release = [], run.batch, run.worker.release

        def do_it(running):
            send = lambda: child and sent.append(self._send(release, child, batch))  # noqa: E731
            try:
                running.do_a_page(send, commits)
            except shop.ShopError:
                assert batch and batch.may_be_cancelled
                run.ending = "error"
                raise

        was_cancelled = batch and batch.may_be_cancelled
        self._order(run, do_it)
        pages = self.system.sql(f"SELECT page FROM pages WHERE job = {run.job.serial} ORDER BY 1")
        if self.promises.note_pages(run, [page for (page,) in pages]):
            for job in sent:
                self.promises.note_sent(job)
            if batch:
                batch.owner, batch.may_be_cancelled = run.job, was_cancelled
        self._check()

    def _end(self, run, how):
        address = f"customer{self.customer}@example.com"
        run.ending = "snooze" if how in _SNOOZES else how
        run.snoozed_for = _SNOOZES.get(how, 0)
        error = {"error": ValueError(address), "fatal": shop.UnrecoverableError(address)}.get(how)
        error = seam.CUT() if how == "cut" else error

        def end(_running):
            if how == "outage":
                self.system.meet_an_outage()
            raise error or shop.Snooze(run.snoozed_for, how == "hold", how == "key hold")

        if how == "finish" and run.batch:
            self._close_batch(run)
        self._order(run, None if how == "finish" else end)
        self._check()

    def _settle(self, runs):
        if not runs:
            return
        worker = runs[0].worker
        self._become(worker.release)
        self.system.settle([run.held for run in runs])
        for run in runs:
            worker.runs.remove(run)
            self.promises.note_settled(run, worker.release)
        self._check()
        if self.erased:
            texts = self.system.stored_texts()
            is_back = any(address in texts for address in self.erased)
            self.promises.require(13, not is_back, "a forgotten address was written back")

    @precondition(lambda self: any(not run.was_attempted for run in self._runs()))
    @rule(index=any_index)
    def start(self, index):
        self._start(_pick([run for run in self._runs() if not run.was_attempted], index))

    @precondition(_running)
    @rule(
        index=any_index,
        child=st.none() | any_job,
        batch=st.sampled_from(["as it is", "open", "open", "close"]),
        how=st.sampled_from(["commit", "commit", "roll back", "hand back"]),
    )
    def checkpoint(self, index, child, batch, how):
        run = _pick(self._running(), index)
        if batch == "open" and not run.batch:
            self._open_batch(run, self._new_batch())
        run.worker.is_stopping = how == "hand back"
        self._do_a_page(run, child, commits=how != "roll back")
        run.worker.is_stopping = False
        if not run.is_running:
            self._settle([run])
        elif batch == "close" and run.batch:
            self._close_batch(run)
            self._check()

    @precondition(_running)
    @rule(index=any_index, how=st.sampled_from(ENDINGS), lingers=seldom)
    def end(self, index, how, lingers):
        self._end(run := _pick(self._running(), index), how)
        if not lingers:
            self._write_outcomes(run.worker)

    def _write_outcomes(self, worker):
        """It also hands back the jobs that it has not started."""
        self._settle([run for run in worker.runs if not run.is_running])

    def _kill(self, worker):
        self.dead_runs += worker.runs
        self.workers[self.workers.index(worker)] = Worker(self.release)

    @precondition(lambda self: self._runs(awake_only=False))
    @rule(
        index=any_index, how=st.sampled_from(["crash", "freeze", "stall"]), for_long=st.booleans()
    )
    def lose_a_worker(self, index, how, for_long):
        worker = _pick(self._runs(awake_only=False), index).worker
        worker.is_frozen = True
        if how == "crash":
            self._kill(worker)
        for seconds in (70, 3) * for_long:
            self.wait(seconds)
        if how == "stall":
            self.thaw()

    @precondition(lambda self: any(worker.is_frozen for worker in self.workers))
    @rule()
    def thaw(self):
        for worker in [each for each in self.workers if each.is_frozen]:
            worker.is_frozen = False
            self._settle([run for run in worker.runs if not run.was_attempted])
            self._renew(worker)

    def _renew(self, worker):
        self.system.renew([run.held for run in worker.runs])
        for run in worker.runs:
            run.renewed_at = self.system.now

    @rule(seconds=any_wait)
    def wait(self, seconds):
        awake = [each for each in self.workers if not each.is_frozen]
        for worker in awake:
            self._write_outcomes(worker)
        self.system.advance(seconds)
        for worker in awake:
            self._renew(worker)
        for worker in awake[:1]:
            self._take(worker, 0, room=0)
            self.system.do_chores()
            self.promises.note_chores()
        self._check()

    # The end.

    def drain(self):
        """With today's release alone, every job and every batch must come to its end."""
        note("# The queue is left to drain.")
        for queue in list(self.promises.paused):
            self.pause(queue, paused=False)
        self.thaw()
        for run in self._running():
            self._end(run, "finish")
        for worker in list(self.workers):
            self._write_outcomes(worker)
            self._kill(worker)
        replayed, idle_rounds = set(), 0
        for _ in range(_ROUNDS_FOR_A_JOB * (1 + len(self.promises.among(QUEUED, FAILED)))):
            if self._work_as_fated():
                idle_rounds = 0
                continue
            for job in self.promises.among(FAILED):
                is_hopeless = job in replayed or self.fates.get(job.serial, "finish") != "finish"
                index = self.promises.among(FAILED).index(job)
                self.deal_with_failed_jobs(index, "remove" if is_hopeless else "replay")
                replayed.add(job)
            if not (rows := self.promises.view.jobs.values()) or idle_rounds > _MOST_IDLE_ROUNDS:
                break
            # Short waits come first, for a lease or a rate that no job's time tells of.
            now, idle_rounds = self.system.now, idle_rounds + 1
            next_due = min((row.due_at for row in rows if row.due_at > now), default=0)
            self.wait(max(2 * host.RETRY_DELAY, next_due - now) if idle_rounds > 2 else 150)
        if self.promises.batches:
            self.wait(2 * HOUR)
        self.promises.check_all_is_over()

    def _work_as_fated(self):
        self._become(self.release)
        lanes = range(len(self.system.due_lanes()))
        runs = next(filter(None, (self._take(self.workers[0], lane, 1) for lane in lanes)), [])
        for run in runs:
            self._start(run)
            fate = self.fates.get(run.job.serial, "finish")
            if run.is_running and fate.startswith("page"):
                self._do_a_page(run)
            if run.is_running and fate.endswith("crash"):
                self._kill(run.worker)
                continue
            if run.is_running:
                self._end(run, fate.removeprefix("page and "))
            self._settle([run])
        return runs

    def teardown(self):
        try:
            if self.workers and not self.promises.is_broken:
                self.drain()
        finally:
            # Left to the collector, they would end in the middle of a later sequence.
            for run in self._runs(awake_only=False) + self.dead_runs:
                if run.is_running:
                    run.coroutine.throw(seam.CUT)
