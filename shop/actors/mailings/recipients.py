"""Who a mailing goes to: a table with an `email` column, or values from Python."""

import re
from collections.abc import Iterable, Iterator, Mapping
from email.utils import parseaddr
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from shop.actors.transfers.files.cells import CellError, text_of, without_accents
from shop.actors.transfers.files.headers import Columns
from shop.actors.transfers.files.reading import ReadOptions, open_table
from shop.errors import Refused

Recipients = str | PathLike[str] | Iterable[str | Mapping[str, Any]]

_COLUMNS = Columns(
    {"email": ["email address", "mail", "courriel", "adresse email", "customer email"]}, [["email"]]
)
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"
_VALID = re.compile(rf"{_ATOM}(\.{_ATOM})*@([^\W_]([\w-]*[^\W_])?\.)+[^\W\d_][\w-]+")


class Recipient(NamedTuple):
    line: int
    address: str
    variables: dict[str, Any]
    problem: str | None = None


def read_recipients(source: Recipients, options: ReadOptions) -> Iterator[Recipient]:
    if isinstance(source, str | PathLike):
        yield from _from_file(Path(source), options)
        return
    for line, given in enumerate(source, start=1):
        values = {"email": given} if isinstance(given, str) else given
        if not isinstance(values, Mapping) or "email" not in values:
            raise Refused(f'Recipient {line} is neither an address nor a dict with an "email".')
        yield _recipient(line, dict(values))


def _from_file(path: Path, options: ReadOptions) -> Iterator[Recipient]:
    with open_table(path, _COLUMNS, options) as table:
        # "First name" is {{ first_name }}. A header that is a name already also works as it is.
        names = {
            name: index
            for index, header in enumerate(table.headers)
            for name in (re.sub(r"\W+", "_", without_accents(header)).strip("_").lower(), header)
            if name.isidentifier()
        } | table.positions
        for line, cells in table.rows():
            padded = [*cells, *[""] * len(table.headers)]
            if flaw := table.flaw_in(cells):
                yield Recipient(line, str(padded[names["email"]]), {}, flaw)
                continue
            try:
                values = {name: text_of(padded[index]) for name, index in names.items()}
            except CellError as error:
                yield Recipient(line, str(padded[names["email"]]), {}, f"The row {error}.")
            else:
                yield _recipient(line, values)


def _recipient(line: int, values: dict[str, Any]) -> Recipient:
    typed = str(values["email"] or "").strip()
    is_named = typed.endswith(">") and typed.count("@") == 1
    address = parseaddr(typed)[1] if is_named else typed.removeprefix("mailto:")
    if len(address) > 254 or not _VALID.fullmatch(address):
        return Recipient(line, typed, {}, "This is no valid address." if typed else "No address.")
    return Recipient(line, address, values | {"email": address})
