"""An export: streamed from one snapshot into a file that appears only when it is whole."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import sqlalchemy as sa

from shop.actors.transfers import storage
from shop.actors.transfers.files.writing import write_table
from shop.actors.transfers.kinds import ExportKind, exports, kind_named
from shop.actors.transfers.progress import Progress
from shop.actors.transfers.records import Transfer
from shop.actors.transfers.remote import Remote
from shop.actors.transfers.storage import EXPORT
from shop.host.runtime import Runtime
from shop.host.transactions import transaction

_AT_ONCE = 1000


def run_export(runtime: Runtime, transfer: Transfer, progress: Progress) -> None:
    kind = kind_named(runtime, exports, transfer.kind)
    query = _query_of(runtime, kind, transfer.options)
    file = storage.new_file(runtime, EXPORT, transfer.file_name)
    with runtime.database.snapshot() as connection:
        counting = sa.select(sa.func.count()).select_from(query.order_by(None).subquery())
        progress.total = count = connection.execute(counting).scalar_one()
        with connection.execution_options(yield_per=_AT_ONCE).execute(query) as result:
            rows = _counted(result.partitions(_AT_ONCE), progress)
            name, semicolons = transfer.file_name, transfer.options["semicolons"]
            texts = _text_columns(kind, query)
            write_table(file, kind.columns, rows, name=name, semicolons=semicolons, texts=texts)
    try:
        if url := transfer.options.get("url"):
            Remote(url).put(file)
        path = storage.keep(runtime, file)
        with transaction() as session:
            progress.finish(session, {"exported": count}, path=path)
    except Exception:
        # Not at a hand-back, which comes after the commit. The purge finds what else is left.
        file.unlink(missing_ok=True)
        raise


def _query_of(runtime: Runtime, kind: ExportKind, options: Mapping[str, Any]) -> Any:
    query = kind.query()
    if first := options["from"]:
        query = query.where(kind.dated_by >= _start_of(runtime, kind, date.fromisoformat(first)))
    if last := options["to"]:
        following = date.fromisoformat(last) + timedelta(days=1)
        query = query.where(kind.dated_by < _start_of(runtime, kind, following))
    return query


def _text_columns(kind: ExportKind, query: Any) -> list[str]:
    selected = zip(kind.columns, getattr(query, "selected_columns", ()), strict=False)
    return [name for name, column in selected if isinstance(column.type, sa.String)]


def _start_of(runtime: Runtime, kind: ExportKind, day: date) -> date:
    """A day is the shop's own, from midnight in its time zone."""
    if isinstance(kind.dated_by.type, sa.Date):
        return day
    moment = datetime.combine(day, time.min, runtime.config.timezone).astimezone(UTC)
    return moment if getattr(kind.dated_by.type, "timezone", False) else moment.replace(tzinfo=None)


def _counted(batches: Iterable[Sequence[Any]], progress: Progress) -> Iterator[Any]:
    count = 0
    for batch in batches:
        yield from batch
        progress.advance(count := count + len(batch))
