"""The refused rows, as a workbook in which codes are text and numbers are what they meant."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from shop.actors.transfers import storage
from shop.actors.transfers.files.header_rows import REFUSAL_HEADERS
from shop.actors.transfers.files.table import Table
from shop.actors.transfers.files.writing import write_table
from shop.actors.transfers.loading import RowLoader
from shop.actors.transfers.staging import Staging
from shop.errors import Refused
from shop.host.runtime import Runtime

_MOST_IN_A_WORKBOOK = 200_000


def write_refused_rows(runtime: Runtime, table: Table, loader: RowLoader, staging: Staging) -> Path:
    headers, cells_of = table.as_flat_file()
    numbers = cells_of([index in loader.number_columns for index in range(len(table.headers))])
    texts = [
        header for header, is_a_number in zip(headers, numbers, strict=True) if not is_a_number
    ]

    def rows() -> Iterator[list[Any]]:
        """The file is read once more, so that no good row pays for keeping its cells."""
        every_row = table.rows()
        for number, reason in staging.refusals():
            cells = next(cells for each, cells in every_row if each == number)
            yield [number, reason, *cells_of(loader.as_meant(cells))]

    def write(name: str) -> Path:
        file = storage.new_file(runtime, storage.IMPORT, name)
        write_table(file, [*REFUSAL_HEADERS, *headers], rows(), texts=texts)
        return file

    # A workbook refuses a cell of over 32,767 characters.
    with suppress(Refused):
        if staging.refused <= _MOST_IN_A_WORKBOOK:
            return write("refused.xlsx")
    return write("refused.csv")
