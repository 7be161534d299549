"""Finding the process's `scoped_session`s, since hosts do not register theirs."""

import gc
import sys
import threading
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from shop.jobs.runtime import Runtime

_seen: WeakSet[Any] = WeakSet()
_searching = threading.Lock()
# With the number of imported modules at the time of the search.
_usable: WeakKeyDictionary[Runtime, tuple[int, list[Any]]] = WeakKeyDictionary()


def scoped_sessions(runtime: Runtime) -> list[Any]:
    """Call it inside a job. It searches again after an import, which may have made one."""
    modules_then, found = _usable.get(runtime) or (0, [])
    if (modules := len(sys.modules)) != modules_then:
        found = list(filter(_has_a_scope_here, search_for_scoped_sessions()))
        _usable[runtime] = modules, found
    return found


def search_for_scoped_sessions() -> list[Any]:
    """It cannot see what `gc.freeze` has frozen, so a worker calls it before that."""
    with _searching:
        if base := getattr(sys.modules.get("sqlalchemy.orm"), "scoped_session", None):
            kinds = [base, *base.__subclasses__()]
            _seen.update(each for each in gc.get_referrers(*kinds) if type(each) in kinds)
        return list(_seen)


def _has_a_scope_here(scoped: Any) -> bool:
    try:
        scoped.registry.has()
    except Exception:
        # Scoped to something that a job does not have, such as an asyncio task.
        return False
    return True
