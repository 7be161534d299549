"""Who a mailing is for: a table with an `email` column, or values from Python."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from shop.actors.mail.addresses import address_in
from shop.actors.transfers.files.cells import CellError, text_of, truth_of, without_accents
from shop.actors.transfers.files.encodings import encoding_of
from shop.actors.transfers.files.headers import LEFT_OUT, Columns, header_key
from shop.actors.transfers.files.questions import Answers, OpenQuestions
from shop.actors.transfers.files.reading import open_table
from shop.actors.transfers.files.sheets import cell_at
from shop.errors import Refused
from shop.texts import Text

Recipients = str | PathLike[str] | Iterable[str | Mapping[str, Any]]

YES, NO, UNSAID = "yes", "no", "unsaid"
_SPELLINGS = {
    "email": [
        *("email address", "mail", "courriel", "adresse email", "customer email"),
        "e-mail-adresse",
    ],
    "consent": [
        *("opt in", "opted in", "subscribed", "accepts marketing", "accepts email marketing"),
        *("marketing consent", "email marketing consent", "consentement"),
    ],
}
_CONSENT_KEYS = Columns(_SPELLINGS, []).keys_of("consent")
_ANSWERS = dict.fromkeys(("subscribed", "optin", "optedin", "granted"), YES) | dict.fromkeys(
    ("unsubscribed", "notsubscribed", "optout", "optedout", "cleaned", "denied"), NO
)


class Recipient(NamedTuple):
    line: int
    address: str
    variables: dict[str, Any]
    problem: str | None = None
    # A list that has no such column is one of people who agreed.
    consent: str = YES


def read_recipients(
    source: Recipients, options: Answers, notices: list[str] | None = None
) -> Iterator[Recipient]:
    if isinstance(source, str | PathLike):
        yield from _from_file(Path(source), options, [] if notices is None else notices)
        return
    for line, given in enumerate(source, start=1):
        values = {"email": given} if isinstance(given, str) else given
        if not isinstance(values, Mapping) or options.columns.get("email", "email") not in values:
            raise Refused(
                Text('Recipient {} is neither an address nor a dict with an "email".', line)
            )
        keys = [key for key in values if header_key(str(key)) in _CONSENT_KEYS]
        found = {"consent": values[keys[0]]} if keys else {}
        values = {**values, **found} | {
            name: values.get(key) for name, key in options.columns.items()
        }
        if options.columns.get("consent") == LEFT_OUT:
            del values["consent"]
        yield _recipient(line, values, "consent" in values)


def read_addresses(path: Path) -> Iterator[Recipient]:
    """From a table, or from a text that has no header and an address on each line."""
    try:
        yield from _from_file(path, Answers(), [])
    except OpenQuestions as error:
        if len(headers := error.reading.headers) != 1 or not address_in(headers[0]):
            raise
        with path.open(encoding=encoding_of(path, None), errors="replace") as lines:
            for number, line in enumerate(lines, start=1):
                if typed := line.strip().strip('",;'):
                    yield _recipient(number, {"email": typed}, has_consent=False)


def _from_file(path: Path, options: Answers, notices: list[str]) -> Iterator[Recipient]:
    columns = Columns({**dict.fromkeys(options.columns, ()), **_SPELLINGS}, [["email"]])
    with open_table(path, columns, options) as table:
        notices += table.first_notices
        # "First name" is {{ first_name }}. A header that is a name already also works as it is.
        names = {
            name: index
            for index, header in enumerate(table.headers)
            for name in (re.sub(r"\W+", "_", without_accents(header)).strip("_").lower(), header)
            if name.isidentifier() and not table.header.is_path(index)
        } | table.positions
        for line, cells in table.rows():
            values, problem = {}, table.flaw_in(cells)
            for name, index in names.items():
                try:
                    values[name] = text_of(cell_at(cells, index))
                except CellError as error:
                    problem = problem or Text("The row {}.", error)
            recipient = _recipient(line, {"email": ""} | values, "consent" in table.positions)
            yield recipient._replace(problem=problem or recipient.problem)


def _recipient(line: int, values: dict[str, Any], has_consent: bool) -> Recipient:
    typed = str(values["email"] or "").strip()
    if (address := address_in(typed)) is None:
        return Recipient(line, typed, {}, "This is no valid address." if typed else "No address.")
    consent = _consent_in(values.get("consent")) if has_consent else YES
    return Recipient(line, address, values | {"email": address}, None, consent)


def _consent_in(cell: Any) -> str:
    with suppress(CellError):
        return YES if truth_of(cell) else NO
    return _ANSWERS.get(header_key(str(cell)), UNSAID)
