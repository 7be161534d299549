"""When jobs stop running or leave the queue, their keys move on and their batches count."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from shop.batches import rows
from shop.limits import blocking
from shop.records.store import CANCELLED, DONE


class Departure(NamedTuple):
    job_id: str
    # DONE, FAILED or CANCELLED. None for a job that waits again.
    state: str | None
    order_key: str | None
    limit_key: str | None
    batch_id: str | None
    queued_at: float


def after_departures(connection: Connection, departures: Sequence[Departure]) -> None:
    """In the transaction that has changed their rows."""
    # A job that has failed goes on holding its key.
    over = [each for each in departures if each.order_key and each.state in (DONE, CANCELLED)]
    # The key that it holds may have been made anew since its claim.
    held = blocking.let_go_of_keys(connection, [each.job_id for each in over])
    blocking.wake_next_in_order(connection, {*held, *(each.order_key or "" for each in over)})
    blocking.wake_over_limit(connection, {each.limit_key for each in departures if each.limit_key})

    by_batch = defaultdict(list)
    for each in departures:
        if each.batch_id and each.state:
            by_batch[each.batch_id].append(each)
    for batch_id, members in sorted(by_batch.items()):
        states = Counter(each.state for each in members if each.state)
        rows.count(connection, batch_id, states, max(each.queued_at for each in members))
        rows.finish_if_over(connection, batch_id)
