"""An Alembic plugin, by which a host's autogenerate never offers to drop the tables of shop-jobs.

It stands outside the package, which every import of Alembic would otherwise load.
"""

from typing import Any


def setup(plugin: Any) -> None:
    from alembic.util import DispatchPriority

    plugin.add_autogenerate_comparator(
        _spare_our_tables, "autogenerate", priority=DispatchPriority.LAST
    )


def _spare_our_tables(context: Any, upgrade: Any) -> Any:
    from alembic.operations.ops import DropTableOp
    from alembic.util import PriorityDispatchResult

    from shop.host.own_tables import our_tables_in

    dropped = {each.table_name for each in upgrade.ops if isinstance(each, DropTableOp)}
    spared = dropped & our_tables_in(context.connection) if dropped else ()
    upgrade.ops[:] = [each for each in upgrade.ops if getattr(each, "table_name", "") not in spared]
    return PriorityDispatchResult.CONTINUE
