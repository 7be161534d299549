"""The SQLAlchemy state that must not pass from one job to the next.

That is the host's `scoped_session`s, which it does not register with us, and the
connections that a job borrowed and never gave back.
"""

import gc
import threading
import weakref
from functools import wraps
from typing import Any

from sqlalchemy import Pool, event
from sqlalchemy.orm import Session, scoped_session

from shop.host.run import Run, running

TakenSessions = list[tuple[scoped_session[Any], Session]]

# Replaced and never changed, so that jobs read it without the lock. None before the search.
_known: list[weakref.ref[scoped_session[Any]]] | None = None
_changing = threading.RLock()


def find_scoped_sessions() -> list[weakref.ref[scoped_session[Any]]]:
    """The search cannot see what `gc.freeze` has frozen, so a worker calls this before that."""
    global _known
    if _known is None:
        with _changing:
            if _known is None:
                _hear_of_later_ones()
                kinds = [scoped_session, *scoped_session.__subclasses__()]
                found = (each for each in gc.get_referrers(*kinds) if type(each) in kinds)
                _known = list(map(weakref.ref, found))
    return _known


def _hear_of_later_ones() -> None:
    # SQLAlchemy has no event for it, and a host may build its Session at its first use.
    construct = scoped_session.__init__

    @wraps(construct)
    def construct_and_note(self: scoped_session[Any], *args: Any, **kwargs: Any) -> None:
        global _known
        construct(self, *args, **kwargs)
        with _changing:
            _known = [*(each for each in _known or () if each()), weakref.ref(self)]

    scoped_session.__init__ = construct_and_note  # type: ignore[method-assign]


def filled_scopes() -> TakenSessions:
    found = []
    for reference in find_scoped_sessions():
        scoped = reference()
        try:
            if scoped is not None and scoped.registry.has():
                found.append((scoped, scoped.registry()))
        except Exception:
            # Its scope does not exist here: an application context, or an asyncio task.
            continue
    return found


def take_scoped_sessions() -> TakenSessions:
    """Empty the current scope of each, and give the Sessions that were there."""
    taken = filled_scopes()
    for scoped, _ in taken:
        scoped.registry.clear()
    return taken


def put_back(taken: TakenSessions) -> None:
    for scoped, session in taken:
        scoped.registry.set(session)


def close_scoped_sessions() -> None:
    for _, session in take_scoped_sessions():
        session.close()


@event.listens_for(Pool, "checkout")
def _note_borrowed(_driver: Any, _record: Any, connection: Any) -> None:
    if run := running.get():
        if run.connections is None:
            run.connections = weakref.WeakSet()
        run.connections.add(connection)


def keeps_a_connection(run: Run) -> bool:
    return run.connections is not None and any(each.is_valid for each in run.connections)
