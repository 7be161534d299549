"""Noticing a write that a host's own Session makes inside `shop.transaction()`.

The block commits only its own Session. So its job would exist, and the host's row would not.
"""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from sqlalchemy import TextClause, event
from sqlalchemy.orm import ORMExecuteState, Session

from shop.host.sessions import current_scoped_sessions

log = logging.getLogger("shop.jobs")

_WARNING = (
    "Another Session wrote inside shop.transaction(), and has not committed. The block commits "
    "only its own Session and its jobs. To tie a job to your Session, leave the block out: "
    "call actor.using(db.session).send(...), then db.session.commit()."
)
_WRITING = re.compile(r"\s*(insert|update|delete|replace|merge)\b", re.IGNORECASE)
# Past this file, `transaction` and their two `__exit__`s.
_TO_THE_BLOCK = 5

_writers: ContextVar[set[Session] | None] = ContextVar("shop.writers", default=None)


@contextmanager
def warning_of_other_writers(ours: Session) -> Iterator[None]:
    changed_before = {each: _changed_objects(each) for each in current_scoped_sessions()}
    token = _writers.set(writers := set[Session]())
    try:
        yield
    finally:
        _writers.reset(token)
    # An attribute that is set has no event on the Session.
    writers.update(
        each
        for each in current_scoped_sessions()
        if _changed_objects(each) - changed_before.get(each, set())
    )
    if writers - {ours}:
        log.warning(_WARNING)
        warnings.warn(_WARNING, RuntimeWarning, stacklevel=_TO_THE_BLOCK)


def _changed_objects(session: Session) -> set[int]:
    return {id(each) for each in (*session.dirty, *session.deleted)}


@event.listens_for(Session, "transient_to_pending")
@event.listens_for(Session, "after_flush")
def _note_write(session: Session, _detail: Any = None) -> None:
    if (writers := _writers.get()) is not None:
        writers.add(session)


@event.listens_for(Session, "do_orm_execute")
def _note_statement(state: ORMExecuteState) -> None:
    if _writers.get() is not None:
        statement = state.statement
        if statement.is_dml or (
            isinstance(statement, TextClause) and _WRITING.match(statement.text)
        ):
            _note_write(state.session)


@event.listens_for(Session, "after_transaction_end")
def _note_end(session: Session, transaction: Any) -> None:
    if transaction.parent is None and (writers := _writers.get()):
        writers.discard(session)
