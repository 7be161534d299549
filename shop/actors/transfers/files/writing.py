"""Streaming rows into a file of any format or archive, which appears only when it is whole."""

import bz2
import csv
import datetime as dt
import gzip
import json
import re
import shutil
import tarfile
import zipfile
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from shop.actors.transfers.files.archives import split_name
from shop.actors.transfers.files.cells import plain_number
from shop.actors.transfers.files.escapes import guard_formula, spell_controls
from shop.errors import Refused

Rows = Iterable[Sequence[Any]]

_NUMBERS = (int, float, Decimal)
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def write_table(
    target: Path,
    columns: Sequence[str],
    rows: Rows,
    *,
    name: str = "",
    semicolons: bool = False,
    texts: Collection[str] = (),
) -> None:
    """The format and the archive follow `name`, by default the target's own.

    A workbook formats the columns in `texts` as text, so that a 007 typed there keeps its zeros.
    """
    inner, file_format, archive = split_name(name or target.name)
    with TemporaryDirectory(prefix="writing-", dir=target.parent) as folder:
        plain = Path(folder, "table")
        if file_format in ("csv", None):
            separator = ";" if semicolons else "\t" if inner.lower().endswith(".tsv") else ","
            _write_csv(plain, columns, rows, separator)
        elif inner.lower().endswith((".jsonl", ".ndjson")):
            with plain.open("w", encoding="utf-8") as output:
                output.writelines(_json_object(columns, row) + "\n" for row in rows)
        elif file_format == "xlsx":
            _write_xlsx(plain, columns, rows, texts)
        else:
            (_write_json if file_format == "json" else _write_xml)(plain, columns, rows)
        if archive:
            plain = _pack(plain, inner if file_format else f"{inner}.csv", archive)
        plain.replace(target)


def cell_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, int):
        return str(int(value))
    if isinstance(value, _NUMBERS):
        text = plain_number(Decimal(str(value)))
        # One more zero, or 1.234 would not import back: it could be a thousand and more.
        return text + "0" if _LIKE_THOUSANDS.fullmatch(text) else text
    return value.isoformat(" ", "seconds") if isinstance(value, dt.datetime) else str(value)


def _write_csv(path: Path, columns: Sequence[str], rows: Rows, separator: str) -> None:
    mark = "," if separator == ";" else "."

    def cell(value: Any) -> str:
        text = cell_text(value)
        return text.replace(".", mark) if isinstance(value, _NUMBERS) else guard_formula(text)

    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as output:
        writer = csv.writer(output, delimiter=separator)
        writer.writerow(map(cell, columns))
        writer.writerows(map(cell, row) for row in rows)


def _write_xlsx(path: Path, columns: Sequence[str], rows: Rows, texts: Collection[str]) -> None:
    from xlsxwriter import Workbook

    options = {"constant_memory": True, "tmpdir": str(path.parent), "remove_timezone": True}
    with Workbook(str(path), options) as workbook:
        sheet = workbook.add_worksheet()
        dates = {
            dt.datetime: workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
            dt.date: workbook.add_format({"num_format": "yyyy-mm-dd"}),
        }
        as_text = workbook.add_format({"num_format": "@"})
        sheet.freeze_panes(1, 0)
        for index, column in enumerate(columns):
            sheet.set_column(index, index, 20, as_text if column in texts else None)
            sheet.write_string(0, index, column, workbook.add_format({"bold": True}))
        for number, row in enumerate(rows, start=1):
            for index, value in enumerate(row):
                if value is None or value == "":
                    continue
                if type(value) in dates:
                    fault = sheet.write_datetime(number, index, value, dates[type(value)])
                # A spreadsheet keeps fifteen digits of a number.
                elif isinstance(value, _NUMBERS) and len(re.sub(r"\D", "", cell_text(value))) <= 15:
                    fault = sheet.write_number(number, index, float(value))
                else:
                    fault = sheet.write_string(number, index, cell_text(value))
                if fault:
                    raise Refused(
                        "XLSX holds 1,048,575 rows, and 32,767 characters in a cell. "
                        "This export has more: choose CSV."
                    )


def _json_object(columns: Sequence[str], row: Sequence[Any]) -> str:
    def value_of(value: Any) -> str:
        if isinstance(value, Decimal):
            return cell_text(value)
        return json.dumps(value, ensure_ascii=False, default=cell_text)

    pairs = zip(columns, row, strict=True)
    return "{" + ", ".join(f"{json.dumps(name)}: {value_of(value)}" for name, value in pairs) + "}"


def _write_json(path: Path, columns: Sequence[str], rows: Rows) -> None:
    with path.open("w", encoding="utf-8", errors="replace") as output:
        output.write("[")
        for index, row in enumerate(rows):
            output.write((",\n" if index else "\n") + _json_object(columns, row))
        output.write("\n]\n")


def _write_xml(path: Path, columns: Sequence[str], rows: Rows) -> None:
    from xml.sax.saxutils import escape

    tags = [re.sub(r"\W|^(?=\d)", "_", column) for column in columns]
    with path.open("w", encoding="utf-8", errors="replace", newline="") as output:
        output.write('<?xml version="1.0" encoding="UTF-8"?>\n<rows>\n')
        for row in rows:
            texts = (escape(spell_controls(cell_text(value)), {"\r": "&#13;"}) for value in row)
            cells = "".join(f"<{tag}>{text}</{tag}>" for tag, text in zip(tags, texts, strict=True))
            output.write(f"  <row>{cells}</row>\n")
        output.write("</rows>\n")


def _pack(plain: Path, name: str, archive: str) -> Path:
    packed = plain.with_name("archive")
    if archive == "zip":
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as zipped:
            zipped.write(plain, name)
    elif archive.startswith("tar"):
        with tarfile.open(packed, f"w:{archive[4:]}") as tar:  # type: ignore[call-overload]
            tar.add(plain, name)
    else:
        with packed.open("wb") as raw, plain.open("rb") as source:
            gzipped = archive == "gzip"
            with (
                gzip.GzipFile(name, "wb", fileobj=raw) if gzipped else bz2.open(raw, "wb") as output
            ):
                shutil.copyfileobj(source, output)
    return packed
