"""Whether the tables fit this release, told without importing Alembic.

Each history (the core, the failed jobs, each module) has a version table of its
own, so that one can be absent or moved without the others noticing.
"""

import hashlib
import re
from collections.abc import Iterable

import sqlalchemy as sa

CORE = "core"
FAILED = "failed"

# The newest file in each folder of migrations/. A test keeps the two in step.
REVISIONS = {CORE: "0018", FAILED: "0008"}


def version_table(history: str) -> str:
    if history == CORE:
        return "shop_alembic_version"
    name = re.sub(r"\W", "_", history).lower()
    if len(name) > 36:
        name = f"{name[:27]}_{hashlib.sha256(history.encode()).hexdigest()[:8]}"
    return f"shop_alembic_version_{name}"


def applied_revisions(connection: sa.Connection, history: str) -> set[str]:
    name = version_table(history)
    if not sa.inspect(connection).has_table(name):
        return set()
    return set(connection.scalars(sa.select(sa.table(name, sa.column("version_num")))))


def home_of(connection: sa.Connection, history: str) -> str | None:
    """The schema of our tables, where a connection may have a search path that hides them."""
    if connection.dialect.name != "postgresql":
        return None
    query = "SELECT nspname FROM pg_namespace n JOIN pg_class c ON relnamespace = n.oid "
    home: str | None = connection.scalar(
        sa.text(f"{query} WHERE c.oid = to_regclass(:name)"), {"name": version_table(history)}
    )
    return home


def is_current(connection: sa.Connection, histories: Iterable[str]) -> bool:
    """A newer schema passes: the old release's workers still run while a deployment migrates."""
    return all(
        any(
            revision.isdigit() and revision >= REVISIONS[history]
            for revision in applied_revisions(connection, history)
        )
        for history in histories
    )
