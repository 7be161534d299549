import io
import zipfile

from python_calamine import CalamineWorkbook
from sqlalchemy import select
from xlsxwriter import Workbook

import shop
from shop.catalog import Combination


def stocks():
    """Those that are no longer the 7 that the catalog starts with."""
    with shop.transaction() as session:
        return {
            ref: stock
            for ref, stock in session.execute(select(Combination.ref, Combination.stock))
            if stock != 7
        }


def workbook(*sheets):
    with Workbook(data := io.BytesIO()) as book:
        for cells in sheets:
            sheet = book.add_worksheet()
            for place, row in cells.items():
                sheet.write_row(place, row)
    return data.getvalue()


def zipped(entries):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return data.getvalue()


def rows_of(file):
    return (
        CalamineWorkbook.from_path(file).get_sheet_by_index(0, load_merged_cells=False).to_python()
    )
