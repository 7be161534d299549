"""Remembering the answers for a file, by its kind and its set of headers."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from shop.actors.transfers.files.header_rows import signature_of
from shop.actors.transfers.files.headers import listing
from shop.actors.transfers.files.questions import Answers, Layout
from shop.actors.transfers.files.table import Table
from shop.db.dialects import insert_missing, now, storable
from shop.db.tables import layouts
from shop.host.runtime import Runtime
from shop.host.transactions import reading

_c = layouts.c


def layouts_of(runtime: Runtime, kind: str) -> list[Layout]:
    with reading(runtime) as connection:
        rows = connection.execute(
            sa.select(_c.id, _c.signature, _c.answers).filter_by(kind=kind)
        ).all()
    return [_layout(row.id, row.signature, json.loads(row.answers)) for row in rows]


def _layout(layout_id: int, signature: str, saved: dict[str, Any]) -> Layout:
    stated = saved.pop("stated", [])
    return Layout(layout_id, signature, Answers(**saved), stated)


def to_remember(table: Table, stated: list[str]) -> dict[str, str] | None:
    """For `remember`. None for a file with no header, which the next could not be told from."""
    if table.answers.header_row == 0:
        return None
    # The next file's header is known by its cells, in whichever row it is.
    saved = replace(table.answers, header_row=None).given() | {"stated": stated}
    typed = table.header.typed
    return {
        "signature": signature_of(typed),
        "headers": storable(listing(typed), 5000),
        "answers": json.dumps(saved),
    }


def remember(connection: sa.Connection, kind: str, layout: dict[str, str]) -> int:
    row, which = layout | {"saved_at": now()}, {"kind": kind, "signature": layout["signature"]}
    if not connection.execute(sa.update(layouts).filter_by(**which).values(row)).rowcount:
        connection.execute(insert_missing(connection, layouts).values(row | which))
    return int(connection.execute(sa.select(_c.id).filter_by(**which)).scalar_one())


def list_layouts(runtime: Runtime) -> list[dict[str, Any]]:
    with runtime.database.read() as connection:
        rows = connection.execute(sa.select(layouts).order_by(_c.id.desc())).all()
    return [
        {
            **{name: getattr(row, name) for name in ("id", "kind", "headers")},
            "answers": _in_words(_layout(row.id, "", json.loads(row.answers)).answers),
            "saved_at": datetime.fromtimestamp(row.saved_at, UTC),
        }
        for row in rows
    ]


def _in_words(answers: Answers) -> str:
    others = replace(answers, columns={}).given()
    pairs = [f'{name} ← "{header}"' for name, header in answers.columns.items()]
    return "; ".join(
        pairs + [f"{name}: {json.dumps(each, ensure_ascii=False)}" for name, each in others.items()]
    )


def forget_layout(runtime: Runtime, layout_id: int) -> bool:
    if not 0 < layout_id < 2**31:
        return False
    with runtime.database.write() as connection:
        return bool(connection.execute(sa.delete(layouts).filter_by(id=layout_id)).rowcount)
