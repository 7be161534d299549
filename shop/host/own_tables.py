"""Telling our tables from a host's, for its Alembic."""

from importlib import import_module

import sqlalchemy as sa

from shop.config import CATALOG
from shop.db import schema, tables
from shop.host.runtime import current_runtime


def include_name(name: str | None, type_: str, parent_names: object = None) -> bool:
    """For Alembic's `context.configure`. It hides our tables, and none of the host's."""
    return type_ != "table" or not _is_ours(name or "", CATALOG in current_runtime().modules.names)


def our_tables_in(connection: sa.Connection) -> set[str]:
    names = sa.inspect(connection).get_table_names()
    has_catalog = schema.version_table(CATALOG) in names
    return {name for name in names if _is_ours(name, has_catalog)}


def _is_ours(name: str, has_catalog: bool) -> bool:
    if name in (*tables.metadata.tables, *tables.RETIRED) or name.startswith(
        schema.version_table(schema.CORE)
    ):
        return True
    # A host that leaves the catalog out may well have a `shop_orders` of its own.
    return has_catalog and name in import_module(f"{CATALOG}.models").Base.metadata.tables
