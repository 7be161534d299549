"""The transfer's job. Once a transfer is done, it stays done."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial

import sqlalchemy as sa

from shop.actors.transfers import records
from shop.actors.transfers.exporting import run_export
from shop.actors.transfers.importing import run_import
from shop.actors.transfers.progress import Progress, Watcher
from shop.actors.transfers.records import DONE, FAILED, QUEUED, RUNNING, Transfer, sign_of_life
from shop.actors.transfers.remote import Unreachable
from shop.actors.transfers.storage import IMPORT
from shop.brokers.dsn import HEAVY
from shop.db.dialects import now
from shop.db.tables import jobs, transfers
from shop.errors import Refused, Snooze, summary_of
from shop.host.run import current_run
from shop.host.runtime import Runtime, current_runtime
from shop.jobs.job import current_job
from shop.jobs.outcomes import WAITING
from shop.jobs.reasons import shown_reason
from shop.sending.actors import actor
from shop.texts import Text, reason_columns, with_wording

log = logging.getLogger("shop.transfers")

_LOOK_AGAIN_IN = 2
_c = transfers.c


@actor(queue_name=HEAVY, actor_name="shop.transfers.run")
def run(transfer_id: int) -> None:
    try:
        perform(current_runtime(), transfer_id)
    except Exception as error:
        if current_run().is_from_a_queue:
            raise
        # Without a queue, the launcher reads the outcome on the row.
        log.error("Transfer %d failed: %s", transfer_id, summary_of(error))


def perform(runtime: Runtime, transfer_id: int, watcher: Watcher | None = None) -> None:
    job = current_job() if current_run().in_worker else None
    progress = Progress(transfer_id, job, watcher)
    with nullcontext() if job else progress.shown_in(sign_of_life(runtime, transfer_id)):
        if runtime.database.atomically(partial(_start, transfer_id, job.id if job else None)):
            _work(runtime, records.required_transfer(transfer_id), progress)


def _start(transfer_id: int, job_id: str | None, connection: sa.Connection) -> bool:
    """False if there is nothing to do, as for a job that is delivered twice."""
    ours = _c.id == transfer_id
    query = sa.select(_c.state, _c.reason, _c.wordings, _c.job_id).where(ours).with_for_update()
    if (row := connection.execute(query).first()) is None:
        raise Refused(Text("The transfer {} does not exist, or no longer.", transfer_id))
    if row.state == FAILED and not current_run().replayed:
        raise Refused(
            Text(
                "The transfer had failed meanwhile: {}",
                Text(with_wording(row.reason or "", row.wordings)),
            )
        )
    is_held = sa.select(jobs.c.id).where(jobs.c.job_id == row.job_id, jobs.c.lease_until > now())
    # Copies of one job need not wait for each other, as only one can commit its checkpoint.
    if row.state == RUNNING and row.job_id != job_id and connection.scalar(is_held):
        raise Snooze(_LOOK_AGAIN_IN)
    start = {"state": RUNNING, "job_id": job_id, "reason": None, "finished_at": None}
    # A process of 0.2.0 must lose its lease, and cannot read a running transfer that has none.
    connection.execute(
        sa.update(transfers)
        .where(ours, _c.state != DONE)
        .values(token=None, lease_until=now(), **start)
    )
    return bool(row.state != DONE)


def _work(runtime: Runtime, transfer: Transfer, progress: Progress) -> None:
    try:
        (run_import if transfer.direction == IMPORT else run_export)(runtime, transfer, progress)
    except BaseException as error:
        if transfer.options.get("to_confirm") and isinstance(error, Refused):
            # Someone is looking at this preview, and a fault of their file is none of the shop's.
            runtime.database.atomically(partial(_record_failure, transfer.id, error))
        elif not current_run().in_worker:
            if runtime.database.atomically(partial(_record_failure, transfer.id, error)):
                raise
        elif isinstance(error, Exception) and records.required_transfer(transfer.id).state == DONE:
            log.warning("Transfer %d was done by another worker meanwhile.", transfer.id)
        else:
            # The worker marks the transfer when it settles the job, if it still holds that.
            raise
    finally:
        _drop_upload(runtime, transfer.id)


def _record_failure(transfer_id: int, error: BaseException, connection: sa.Connection) -> bool:
    """False if the transfer is done: with no queue, a listener's job runs after the commit."""
    reason = shown_reason(error)
    _mark(connection, [transfer_id], FAILED, reason)
    note = Text("It is done, but a job that followed it failed: {}", Text(reason))
    is_done = sa.update(transfers).filter_by(id=transfer_id, state=DONE)
    if not connection.execute(is_done.values(reason_columns(note))).rowcount:
        return True
    log.error("Transfer %d met an error after its end: %s", transfer_id, summary_of(error))
    return False


def _drop_upload(runtime: Runtime, transfer_id: int) -> None:
    transfer = records.find_transfer(transfer_id)
    if transfer is None or transfer.direction != IMPORT or transfer.file is None:
        return
    # A preview in the back office keeps its file for the confirmation.
    is_used_up = transfer.state == DONE and not transfer.options.get("to_confirm")
    if is_used_up or (transfer.state == FAILED and not current_run().is_from_a_queue):
        # The purge tries again.
        with suppress(Unreachable):
            records.remove_file(runtime, transfer.id, transfer.file)


def _mark(connection: sa.Connection, ids: Sequence[int], state: str, reason: str) -> None:
    ours = sa.update(transfers).filter_by(id=ids[0])
    if state == WAITING:
        again = {"state": QUEUED, "reason": None, "finished_at": None}
        connection.execute(ours.filter_by(state=FAILED).values(again))
    else:
        unended = ours.where(_c.state.in_((QUEUED, RUNNING)))
        connection.execute(
            unended.values(state=FAILED, finished_at=now(), **reason_columns(reason))
        )


run.describe = lambda given: Text("Import or export {}", given["transfer_id"])
run.subject = "transfer:{transfer_id}".format_map
run.mark_subject = _mark
