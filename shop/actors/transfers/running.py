"""The transfer's job. One process at a time holds the row, and once done it stays done."""

import logging
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from shop.actors.transfers import records
from shop.actors.transfers.exporting import run_export
from shop.actors.transfers.holding import Hold, TakenOver, Watcher
from shop.actors.transfers.importing import run_import
from shop.actors.transfers.records import DONE, FAILED, IMPORT, QUEUED, RUNNING
from shop.brokers.dsn import HEAVY
from shop.db.dialects import now
from shop.db.leases import RowLease, heartbeat
from shop.db.outages import is_an_outage
from shop.db.tables import transfers
from shop.errors import CutShort, Refused, Snooze, summary_of
from shop.host.run import current_run
from shop.host.runtime import Runtime, current_runtime
from shop.jobs.outcomes import WAITING
from shop.jobs.reasons import shown_reason
from shop.sending.actors import actor

log = logging.getLogger("shop.transfers")

_PROGRESS_EVERY = 0.5
_c = transfers.c


@actor(queue_name=HEAVY, actor_name="shop.transfers.run", describe="Transfer {transfer_id}")
def run(transfer_id: int) -> None:
    try:
        perform(current_runtime(), transfer_id)
    except Exception as error:
        if current_run().is_from_a_queue:
            raise
        # Without a queue, the launcher reads the outcome on the row.
        log.error("Transfer %d failed: %s", transfer_id, summary_of(error))


def perform(runtime: Runtime, transfer_id: int, watcher: Watcher | None = None) -> None:
    terms = runtime.queues.named(HEAVY).terms
    lease = RowLease(runtime.database, transfers, _c.id == transfer_id, terms)
    if not lease.acquire(_start_unless_over):
        return _stand_back(transfer_id, look_again_in=min(30, terms.timeout / 2))
    hold = Hold(lease, watcher)
    try:
        with heartbeat(hold.beat, min(_PROGRESS_EVERY, terms.renew_every)):
            transfer = records.required_transfer(transfer_id)
            (run_import if transfer.direction == IMPORT else run_export)(runtime, transfer, hold)
    except TakenOver:
        log.warning("Transfer %d was taken over while this process stalled.", transfer_id)
    except BaseException as error:
        if isinstance(error, CutShort) or (current_run().in_worker and is_an_outage(error)):
            runtime.database.atomically(lambda connection: lease.release(connection, state=QUEUED))
            raise
        if _record_failure(runtime, transfer_id, lease, error):
            raise
    finally:
        _drop_upload(transfer_id)


def _start_unless_over(row: sa.Row[Any]) -> dict[str, Any] | None:
    if row.state == DONE:
        return None
    if row.state == FAILED:
        # Only a replay from after the failure restarts it, and no message that was waiting.
        this = current_run()
        if not (this.replayed and this.queued_at >= row.finished_at):
            return None
    return {"state": RUNNING, "progress": 0, "total": None, "reason": None, "finished_at": None}


def _stand_back(transfer_id: int, look_again_in: float) -> None:
    transfer = records.required_transfer(transfer_id)
    if transfer.state == DONE:
        return
    if transfer.state == FAILED:
        raise Refused(f"The transfer had failed meanwhile: {transfer.reason}")
    raise Snooze(look_again_in)


def _record_failure(
    runtime: Runtime, transfer_id: int, lease: RowLease, error: BaseException
) -> bool:
    """False if the transfer is not this process's to fail."""
    reason = shown_reason(error)

    def write(connection: sa.Connection) -> bool:
        if lease.release(connection, state=FAILED, reason=reason, finished_at=now()):
            return True
        # With no queue, a listener's job runs after the commit, and may fail there.
        note = f"It is done, but a job that followed it failed: {reason}"
        connection.execute(
            sa.update(transfers).filter_by(id=transfer_id, state=DONE).values(reason=note)
        )
        log.error("Transfer %d met an error after its end: %s", transfer_id, summary_of(error))
        return False

    return runtime.database.atomically(write)


def _drop_upload(transfer_id: int) -> None:
    transfer = records.find_transfer(transfer_id)
    if transfer is None or transfer.direction != IMPORT or transfer.file is None:
        return
    # A preview in the back office keeps its file for the confirmation.
    is_used_up = transfer.state == DONE and not transfer.options.get("to_confirm")
    if is_used_up or (transfer.state == FAILED and not current_run().is_from_a_queue):
        transfer.file.unlink(missing_ok=True)


def _fail_unless_held(
    connection: sa.Connection, ids: Sequence[int], state: str, reason: str
) -> None:
    if state == WAITING:
        return
    unheld = _c.token.is_(None) | (_c.lease_until <= now())
    ours = (_c.id == ids[0]) & _c.state.in_((QUEUED, RUNNING)) & unheld
    ending = {"state": FAILED, "reason": reason, "finished_at": now(), "token": None}
    connection.execute(sa.update(transfers).where(ours).values(ending))


run.subject = "transfer:{transfer_id}"
run.mark_subject = _fail_unless_held
