"""A batch counts its jobs as they end, and ends with the job that owns it."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection

from shop.batches import rows
from shop.batches.cancelling import MOST_IN_ONE_GO, give_up_batch
from shop.brokers.claims import Claim
from shop.host.runtime import Runtime
from shop.jobs.ending import Ending
from shop.jobs.outcomes import CANCELLED, DONE, WAITING, Outcome


def count_in_batches(_runtime: Runtime, connection: Connection, endings: Sequence[Ending]) -> None:
    by_batch = defaultdict(list)
    for each in endings:
        if each.claim.batch_id and each.outcome.state != WAITING:
            by_batch[each.claim.batch_id].append(each)
    for batch_id, members in sorted(by_batch.items()):
        states = Counter(each.outcome.state for each in members)
        rows.count(connection, batch_id, states, max(each.claim.queued_at for each in members))
        rows.finish_if_over(connection, batch_id)


def close_owned_batches(
    runtime: Runtime, connection: Connection, endings: Sequence[Ending]
) -> None:
    for batch_id, (claim, outcome, *_) in sorted(_left_open(connection, endings).items()):
        if outcome.state == DONE:
            rows.seal(connection, batch_id)
        else:
            why = f"the job {claim.job_id}, which was filling it, is gone"
            most = MOST_IN_ONE_GO if claim.token else None
            give_up_batch(runtime, connection, batch_id, why, most=most)


def may_touch_a_batch(ending: Ending) -> bool:
    return bool(ending.claim.batch_id) or _may_own_one(ending.outcome)


def with_a_locked_batch(connection: Connection, endings: Sequence[Ending]) -> set[Claim]:
    """Those that would have to wait for another transaction. It locks the others' batches."""
    needs = [(each.claim.batch_id, each) for each in endings if each.claim.batch_id]
    needs += _left_open(connection, endings).items()
    locked = rows.locked_by_others(connection, {batch_id for batch_id, _ in needs})
    return {each.claim for batch_id, each in needs if batch_id in locked}


def _may_own_one(outcome: Outcome) -> bool:
    """An owner has made a checkpoint, and so has a record."""
    return bool(outcome.entry and outcome.entry.exists and outcome.state in (DONE, CANCELLED))


def _left_open(connection: Connection, endings: Sequence[Ending]) -> dict[str, Ending]:
    owners = {each.claim.job_id: each for each in endings if _may_own_one(each.outcome)}
    return {id: owners[job_id] for id, job_id in rows.left_open_by(connection, owners).items()}
