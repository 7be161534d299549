"""When a job stops running or leaves the queue, the jobs that wait for it move on."""

from collections.abc import Sequence

from sqlalchemy import Connection

from shop.host import switches
from shop.host.runtime import Runtime
from shop.jobs.ending import Ending
from shop.jobs.outcomes import CANCELLED, DONE, FAILED
from shop.limits import blocking
from shop.limits.unique_for import free_keys


def change_holds(_runtime: Runtime, connection: Connection, endings: Sequence[Ending]) -> None:
    holds: dict[tuple[str, str], float | None] = {}
    for each in endings:
        for which, seconds in each.outcome.holds.items():
            holds[which] = seconds or holds.get(which)
    for (kind, name), seconds in sorted(holds.items()):
        if seconds is None:
            switches.set_switch(connection, kind, name, False)
        else:
            switches.hold(connection, kind, name, seconds)


def free_keys_and_limits(
    _runtime: Runtime, connection: Connection, endings: Sequence[Ending]
) -> None:
    undone, over, limited = [], [], set()
    for claim, outcome, *_ in endings:
        # A job that has not done its work shuts out no equal.
        if outcome.state in (FAILED, CANCELLED):
            undone.append(claim.job_id)
        # A failed job goes on holding its key. It has no row then, which would name that key.
        if outcome.state in (DONE, CANCELLED) and (claim.order_key or not claim.row_id):
            over.append(claim)
        if claim.limit_key:
            limited.add(claim.limit_key)
    free_keys(connection, undone)
    # The key that a job holds may have been made anew since its claim.
    held = blocking.let_go_of_keys(connection, [claim.job_id for claim in over])
    blocking.wake_next_in_order(connection, {*held, *filter(None, (c.order_key for c in over))})
    blocking.wake_over_limit(connection, limited)
