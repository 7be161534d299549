"""Which columns of a list say who has left: by their cells, and by their headers."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

from shop.actors.transfers.files.cells import CellError, truth_of
from shop.actors.transfers.files.headers import LEFT_OUT, header_key, listing
from shop.actors.transfers.files.questions import Question
from shop.actors.transfers.files.sheets import cell_at
from shop.actors.transfers.files.table import Table
from shop.texts import Text

YES, NO, UNSAID = "yes", "no", "unsaid"
_STATES = dict.fromkeys(
    ("subscribed", "optin", "optedin", "granted", "active", "confirmed"), YES
) | dict.fromkeys(
    (
        "unsubscribed",
        "notsubscribed",
        "optout",
        "optedout",
        "cleaned",
        "denied",
        "inactive",
        "bounced",
        "junk",
    ),
    NO,
)
_OTHER_TRUTHS = dict.fromkeys(
    ("si", "sim", "tak", "ano", "да", "так", "evet", "igen"), YES
) | dict.fromkeys(("nao", "nie", "ne", "nee", "nej", "nei", "нет", "ні", "hayır", "nem"), NO)
_OF_BOUNCING = re.compile("bounc|cleantime|cleaned")
_OF_LEAVING = re.compile("unsub|optout|optedout|desinscri|desabonn|abgemeld|abmeld|donote?mail")
_NO_MARKS = {"-", "n/a", "na", "nan", "null", "none", "never"}
# A column with more different values holds no states.
_MOST_STATES = 12


class Decider(NamedTuple):
    header: str
    place: int
    answer_in: Callable[[Any], str]


class Consent(NamedTuple):
    deciders: list[Decider]
    questions: list[Question]
    # The headers under which someone seems to have left.
    causes: list[str]


def _plain(cell: Any) -> str:
    return (
        str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip().casefold()
    )


@lru_cache(1000)
def _truth_in(text: str) -> str | None:
    with suppress(CellError):
        return YES if truth_of(text) else NO
    return _OTHER_TRUTHS.get(header_key(text))


def consent_in(send_if: Sequence[str] | None, cell: Any) -> str:
    text = _plain(cell)
    if send_if:
        return YES if text in map(_plain, send_if) else NO if text else UNSAID
    return _truth_in(text) or _STATES.get(header_key(text), UNSAID)


def _state_in(cell: Any) -> str:
    return _STATES.get(header_key(text), NO) if (text := _plain(cell)) else YES


def _mark_in(header: str, cell: Any) -> str:
    """Under `Unsubscribed` any mark means no, and under `Bounces` a yes, a date or a count."""
    text = _plain(cell)
    state = _STATES.get(header_key(text))
    if _OF_BOUNCING.search(header_key(header)):
        has_left = _truth_in(text) == YES or state == NO or bool(re.search("[1-9]", text))
    else:
        # 0000-00-00 is no date.
        is_empty = text in _NO_MARKS or not text.strip("0-/.: ")
        has_left = not (is_empty or _truth_in(text) == NO or state == YES)
    return NO if has_left and "://" not in text else YES


def _is_about_leaving(header: str) -> bool:
    key = header_key(header)
    is_a_link = re.search("url|link|token|id$", key)
    return bool((_OF_LEAVING.search(key) or _OF_BOUNCING.search(key)) and not is_a_link)


def is_marked_as_gone(values: Mapping[Any, Any]) -> bool:
    """For a recipient that is given as a dict."""
    return any(
        value is not None and _is_about_leaving(str(key)) and _mark_in(str(key), value) == NO
        for key, value in values.items()
    )


def _state_named(text: str) -> str | None:
    key = header_key(text)
    return _STATES.get(key) or (NO if _OF_LEAVING.match(key) and "://" not in text else None)


def judge(table: Table, used: Collection[int], settled: Collection[str] = ()) -> Consent:
    """`used` are the columns that the templates show. No doubt is raised of a `settled` header."""
    send_if, given = table.answers.send_if, table.positions.get("consent")
    values = _few_values_by_column(table)
    deciders, doubted = [], []
    for index, seen in values.items():
        header, states = table.headers[index], set(map(_state_named, seen))
        is_few = len(seen) <= _MOST_STATES
        if index == given and send_if:
            continue
        if _is_about_leaving(header):
            deciders.append(Decider(header, index, partial(_mark_in, header)))
        elif index == given:
            if "consent" in table.chosen and not all(
                consent_in(None, each) != UNSAID for each in seen
            ):
                doubted.append(index)
        elif is_few and NO in states and (YES in states or None not in states):
            deciders.append(Decider(header, index, _state_in))
        elif is_few and index not in used and _may_decide(seen, states):
            doubted.append(index)
    causes = sorted(
        table.headers[i]
        for i in {
            *doubted,
            *(each.place for each in deciders if NO in map(each.answer_in, values[each.place])),
        }
    )
    if table.chosen.get("consent") == LEFT_OUT:
        return Consent([], [], causes)
    if given is not None and all(each.place != given for each in deciders):
        deciders.insert(0, Decider(table.headers[given], given, partial(consent_in, send_if)))
    if given not in doubted and any(
        not _OF_BOUNCING.search(header_key(each.header)) for each in deciders
    ):
        doubted = []
    still_open = {index: values[index] for index in doubted if table.headers[index] not in settled}
    return Consent(deciders, list(_question(table, still_open)), causes)


def _may_decide(seen: set[str], states: set[str | None]) -> bool:
    """It has yes and no alone, or states of which we know only some."""
    return set(map(_truth_in, seen)) == {YES, NO} or (None in states and len(states) > 1)


def _few_values_by_column(table: Table) -> dict[int, set[str]]:
    """A column is no longer read once it has too many."""
    values: dict[int, set[str]] = {
        index: set()
        for index, header in enumerate(table.headers)
        if header and index != table.positions["email"]
    }
    still_few = dict(values)
    for _, cells in table.rows():
        for index, seen in list(still_few.items()):
            if text := _plain(cell_at(cells, index))[:100]:
                seen.add(text)
            if len(seen) > _MOST_STATES:
                del still_few[index]
        if not still_few:
            break
    return values


def _question(table: Table, doubted: dict[int, set[str]]) -> Iterator[Question]:
    choices = [
        (
            f"{table.headers[index]}\t{value}",
            Text('Send if "{}" is "{}".', table.headers[index], value),
        )
        for index, seen in doubted.items()
        for value in sorted(seen, reverse=True)
    ]
    if choices:
        text = Text(
            "This list may say who has left, under {}. Who is to get the mail?",
            listing(table.headers[i] for i in doubted),
        )
        yield Question(
            "consent", text, [*choices, (f"{LEFT_OUT}\t", Text("Everyone. No column decides."))]
        )
