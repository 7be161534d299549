"""Telling our tables from a host's, for its Alembic."""

from importlib import import_module

from shop.config import CATALOG
from shop.db import schema, tables
from shop.host.runtime import current_runtime


def include_name(name: str | None, type_: str, parent_names: object = None) -> bool:
    """For Alembic's `context.configure`. It hides our tables, and none of the host's."""
    return type_ != "table" or not _is_ours(name or "")


def _is_ours(name: str) -> bool:
    if name in (*tables.metadata.tables, *tables.RETIRED) or name.startswith(
        schema.version_table(schema.CORE)
    ):
        return True
    # A host that leaves the catalog out may well have a `shop_orders` of its own.
    has_catalog = name.startswith("shop_") and CATALOG in current_runtime().modules.names
    return has_catalog and name in import_module(f"{CATALOG}.models").Base.metadata.tables
