"""Moving on the jobs that wait on a queue which their actor has left, and nobody reads now.

They would hold up the later jobs of their keys for good.
"""

from functools import partial

import sqlalchemy as sa

from shop.brokers import codec
from shop.brokers.sql import table
from shop.db.database import SHORT_LOCK_WAIT
from shop.db.dialects import as_bytes, distinct_values, update_by_id
from shop.db.large_bodies import append_other_pieces, first_piece
from shop.db.tables import jobs
from shop.errors import Unreadable
from shop.host import registry, switches
from shop.host.runtime import Runtime

_AT_ONCE = 500
_c = jobs.c


def move_strays(runtime: Runtime) -> None:
    known = runtime.queues_by_row_name()
    with runtime.database.read() as connection:
        # A pause says that its jobs are to stay where they are.
        spared = {*known, *switches.times_of(connection, switches.PAUSED)}
        unread = [name for name in distinct_values(connection, _c.queue) if name not in spared]
    for row_name in unread:
        while (
            runtime.database.atomically(partial(_move_some, runtime, row_name), SHORT_LOCK_WAIT)
            == _AT_ONCE
        ):
            pass


def _move_some(runtime: Runtime, row_name: str, connection: sa.Connection) -> int:
    queues = runtime.all_queues()
    homes = {
        name: queues[entry.value.queue_name]
        for entry in list(registry.actors.values())
        if entry.value.queue_name in queues
        for name in entry.value.names
    }
    table.recover(connection, row_name, runtime.lease_terms)
    strays = sa.select(_c.id, _c.actor).where(
        _c.queue == row_name, _c.state <= table.READY, _c.actor.in_(homes)
    )
    moved = 0
    for row_id, actor in connection.execute(
        strays.limit(_AT_ONCE).with_for_update(skip_locked=True)
    ).all():
        try:
            job = codec.decode(
                connection.scalar(sa.select(as_bytes(_c.body)).filter_by(id=row_id)) or b""
            )
        except Unreadable:
            continue
        # A queue that we know under another DSN may be another shop's, such as a staging copy's.
        if job.queue_name in queues:
            return moved
        body = codec.encode(job._replace(queue_name=homes[actor].name))
        change = update_by_id(jobs).where(_c.id == row_id)
        connection.execute(
            change.values(queue=homes[actor].row_name, body=first_piece(connection, body))
        )
        append_other_pieces(connection, jobs, row_id, body)
        moved += 1
    return moved
