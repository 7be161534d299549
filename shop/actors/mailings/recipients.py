"""Who a mailing is for: a table with an `email` column, or values from Python."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from shop.actors.mail.addresses import address_in
from shop.actors.mailings.consent import (
    NO,
    UNSAID,
    YES,
    Consent,
    consent_in,
    is_marked_as_gone,
    judge,
)
from shop.actors.transfers.files.cells import CellError, text_of, without_accents
from shop.actors.transfers.files.headers import LEFT_OUT, Columns, header_key, listing
from shop.actors.transfers.files.questions import Answers, Layout, OpenQuestions
from shop.actors.transfers.files.reading import open_table
from shop.actors.transfers.files.sheets import cell_at, column_name
from shop.actors.transfers.files.table import Table
from shop.actors.transfers.layouts import to_remember
from shop.errors import Refused
from shop.texts import Text

Recipients = str | PathLike[str] | Iterable[str | Mapping[str, Any]]

# The kind under which the answers for a list are remembered.
LAYOUT_KIND = "mailing list"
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


class Recipient(NamedTuple):
    line: int
    address: str
    variables: dict[str, Any]
    problem: str | None = None
    # A list that has no such column is one of people who agreed.
    consent: str = YES


@dataclass
class ListReading:
    """What goes into reading a list, and what is found out."""

    answers: Answers
    layouts: Sequence[Layout] = ()
    # The variables that the templates use.
    used: Collection[str] = ()
    warnings: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    to_remember: dict[str, str] | None = None


def read_recipients(source: Recipients, reading: ListReading) -> Iterator[Recipient]:
    if isinstance(source, str | PathLike):
        yield from _from_file(Path(source), reading)
        return
    options = reading.answers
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
        consent = YES
        if options.columns.get("consent") == LEFT_OUT:
            del values["consent"]
        elif is_marked_as_gone(values):
            consent = NO
        elif "consent" in values:
            said = values["consent"]
            consent = consent_in(options.send_if, "" if said is None else said)
        yield _recipient(line, values, consent)


def read_addresses(path: Path) -> Iterator[Recipient]:
    return _from_file(path, ListReading(Answers({"consent": LEFT_OUT})))


def _from_file(path: Path, reading: ListReading) -> Iterator[Recipient]:
    with _opened(path, reading) as (table, consent):
        names = _variables_of(table)
        reading.warnings += table.first_notices
        reading.notices += _notices(table, consent)
        if reading.answers.given():
            reading.to_remember = to_remember(table, consent.causes)
        for line, cells in table.rows():
            values, problem = {}, table.flaw_in(cells)
            for name, index in names.items():
                try:
                    values[name] = text_of(cell_at(cells, index))
                except CellError as error:
                    problem = problem or Text("The row {}.", error)
            said = {each.answer_in(cell_at(cells, each.place)) for each in consent.deciders}
            recipient = _recipient(
                line,
                {"email": ""} | values,
                NO if NO in said else UNSAID if UNSAID in said else YES,
            )
            yield recipient._replace(problem=problem or recipient.problem)


@contextmanager
def _opened(path: Path, reading: ListReading) -> Iterator[tuple[Table, Consent]]:
    answers = reading.answers
    with ExitStack() as tables:

        def read(
            answers: Answers, layouts: Sequence[Layout] = (), settled: Collection[str] = ()
        ) -> tuple[Table, Consent]:
            named = {*answers.columns, *(name for each in layouts for name in each.answers.columns)}
            columns = Columns(
                {**dict.fromkeys(named, ()), **_SPELLINGS}, [["email"]], stores_all=True
            )
            table = tables.enter_context(open_table(path, columns, answers, None, layouts))
            return table, judge(
                table,
                [i for name, i in _variables_of(table).items() if name in reading.used],
                settled,
            )

        try:
            table, consent = read(answers, reading.layouts)
        except OpenQuestions as asked:
            table, consent = read(_with_no_header(asked, answers))
        layout = table.layout
        # That no column decides is remembered for the doubts alone. Whoever has left stays so.
        if layout and table.chosen.get("consent") == LEFT_OUT != answers.columns.get("consent"):
            kept = {name: each for name, each in table.chosen.items() if name != "consent"}
            table, consent = read(replace(table.answers, columns=kept), settled=layout.stated)
            table.layout = layout
        if answers.send_if and "consent" not in table.positions:
            raise Refused("Say which column has those values, as the header of the consent.").about(
                "column-consent"
            )
        if consent.questions:
            raise OpenQuestions(consent.questions, table.reading())
        yield table, consent


def _with_no_header(asked: OpenQuestions, answers: Answers) -> Answers:
    """An address is no header. Raises the questions if the list does have one."""
    shown = asked.reading
    cells = next(
        (cells for number, cells in shown.sample if number == shown.answers.header_row), []
    )
    if answers.header_row or not (found := [i for i, cell in enumerate(cells) if address_in(cell)]):
        raise asked
    columns = {**answers.columns, "email": column_name(found[0])}
    return replace(answers, columns=columns, header_row=0, separator=shown.answers.separator)


def _variables_of(table: Table) -> dict[str, int]:
    """`First name` is `first_name`. A header that is a name already also works as it is."""
    return {
        name: index
        for index, header in enumerate(table.headers)
        for name in (re.sub(r"\W+", "_", without_accents(header)).strip("_").lower(), header)
        if name.isidentifier() and not table.header.is_path(index)
    } | table.positions


def _notices(table: Table, consent: Consent) -> Iterator[str]:
    if table.layout:
        yield Text("The file was read with the answers of layout {}.", table.layout.id)
    if consent.deciders:
        yield Text(
            "Who gets the mail was decided by {}.",
            listing(each.header for each in consent.deciders),
        )
    else:
        yield Text("No column says who has agreed or left, so all are taken to have agreed.")


def _recipient(line: int, values: dict[str, Any], consent: str) -> Recipient:
    typed = str(values["email"] or "").strip()
    if (address := address_in(typed)) is None:
        return Recipient(line, typed, {}, "This is no valid address." if typed else "No address.")
    return Recipient(line, address, values | {"email": address}, None, consent)
