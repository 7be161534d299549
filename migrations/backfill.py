"""Giving each job that 0.1.0 stored the id and the actor that its body holds."""

import sqlalchemy as sa
from alembic import op

from shop.brokers.codec import TAIL_BYTES, actor_named_in, job_id_in
from shop.db.bulk import update_rows_on
from shop.db.dialects import Bytes, as_bytes, tail_of


def label_jobs(name: str) -> None:
    connection = op.get_bind()
    table = sa.Table(
        name,
        sa.MetaData(),
        sa.Column("id", sa.BigInteger, primary_key=True),
        *(sa.Column(each, sa.Text) for each in ("job_id", "actor")),
        sa.Column("body", Bytes),
    )
    head = sa.func.substr(as_bytes(table.c.body), 1, 1000, type_=Bytes)
    unlabelled = sa.select(table.c.id, table.c.actor, head, tail_of(table.c.body, TAIL_BYTES))
    while rows := connection.execute(unlabelled.filter_by(job_id=None).limit(500)).all():
        labels = [
            {
                "id": id,
                "job_id": job_id_in(end or b""),
                "actor": actor or actor_named_in(start or b""),
            }
            for id, actor, start, end in rows
        ]
        update_rows_on(connection, table, labels)
