"""What a module needs to declare an import or an export over its own tables, and to launch one."""

from shop.actors.transfers.importing import ImportBegan, ImportFinished, ImportSucceeded
from shop.actors.transfers.kinds import Row, exporter, importer
from shop.actors.transfers.launching import start_export, start_import
from shop.actors.transfers.records import Transfer, find_transfer
from shop.db.bulk import update_rows
from shop.db.dialects import Amount

__all__ = [
    "Amount",
    "ImportBegan",
    "ImportFinished",
    "ImportSucceeded",
    "Row",
    "Transfer",
    "exporter",
    "find_transfer",
    "importer",
    "start_export",
    "start_import",
    "update_rows",
]
