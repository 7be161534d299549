"""What a cell means. Whatever could mean two things is refused, never guessed."""

import datetime as dt
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from shop.actors.transfers.files.currencies import SIGN, is_code
from shop.texts import Text

_LIMIT = 10**10
_SIX_PLACES = Decimal("0.000001")
_SHORTENED = re.compile(r"\d(?:[.,]\d+)?[Ee]\+\d\d")
_UNIT = rf"(?:{SIGN}|[A-Z]{{3}})"
_NUMBER = re.compile(
    rf"(?P<sign>[-+]?)\s*(?:{_UNIT}\s*)?(?P<inner_sign>-?)"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,'’\s]*[0-9])?)(?P<exponent>[eE][-+]?[0-9]{{1,3}})?"
    rf"(?:[.,]-)?\s*{_UNIT}?(?P<last_sign>-?)"
)
# For each decimal mark: plain digits, groups of three, or India's groups of two.
_WITH_MARK = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(?:[{other}'’\s]\d{{3}})+|[1-9]\d?(?:{other}\d\d)+{other}\d{{3}})"
        rf"(?:[{mark}](\d+))?"
    )
    for mark, other in ((".", ","), (",", r"\."))
}
_TRUTHS = dict.fromkeys(("1", "true", "yes", "y", "on", "x", "oui", "vrai", "ja", "wahr"), True)
_TRUTHS |= dict.fromkeys(("0", "false", "no", "n", "off", "non", "faux", "nein", "falsch"), False)


class CellError(Exception):
    """The end of a sentence that starts with the cell's column and value."""

    def __init__(self, why: str) -> None:
        super().__init__(Text(why))


@dataclass(frozen=True)
class Unusable:
    """Stands for a cell that has no single value."""

    why: str

    def __str__(self) -> str:
        return "(no value)"


SEVERAL = Unusable("holds several values, where one is expected")


def without_accents(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))


def quoted(cell: Any) -> str:
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    return f'"{text[:60]}…"' if len(text) > 60 else f'"{text}"'


def plain_number(number: Decimal) -> str:
    text = f"{number:f}"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def text_of(cell: Any) -> str:
    if type(cell) is Unusable:
        raise CellError(cell.why)
    if isinstance(cell, float | Decimal):
        if not -(10**15) < cell < 10**15:
            raise CellError("is a number too long to have been kept whole. Format it as text")
        return plain_number(Decimal(f"{cell:.15g}"))
    text = str(cell).strip()
    if re.search("[\0\ud800-\udfff]", text):
        raise CellError("holds a character that cannot be stored, such as NUL")
    return text


def identifier_of(cell: Any) -> str:
    """Text, unless a spreadsheet has taken it for a number and dropped its digits."""
    text = text_of(cell)
    if _SHORTENED.fullmatch(text):
        raise CellError(
            "was shortened by a spreadsheet, and its digits are lost. "
            "Format the column as text, and fill it in again"
        )
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def code_of(cell: Any) -> str:
    if isinstance(cell, dt.date | dt.time | dt.timedelta | bool):
        raise CellError(
            "was taken for a date or another value by a spreadsheet. "
            "Format the column as text, and fill it in again"
        )
    return identifier_of(cell)


def readings_of(text: str) -> dict[str, Decimal]:
    """The number that the text is, under each decimal mark that it can be read with."""
    text = text.strip().replace("−", "-")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    parts = _NUMBER.fullmatch(text) if len(text) < 64 else None
    if not parts or len(sign := parts["sign"] + parts["inner_sign"] + parts["last_sign"]) > 1:
        return {}
    if not all(map(is_code, re.findall("[A-Z]{3}", text))):
        return {}
    readings = {}
    for mark, pattern in _WITH_MARK.items():
        if found := pattern.fullmatch(parts["digits"]):
            whole = re.sub(r"\D", "", found[1]) or "0"
            readings[mark] = Decimal(f"{sign}{whole}.{found[2] or ''}{parts['exponent'] or ''}")
    return readings


def number_of(cell: Any, mark: str | None, mark_in_column: Callable[[], str | None]) -> Decimal:
    """`mark` was given by the user. The column is asked only about what is ambiguous."""
    if type(cell) is str:
        number = Decimal(cell) if cell.isascii() and cell.isdigit() else None
        number = _read_number(cell, mark, mark_in_column) if number is None else number
    elif type(cell) in (int, float, Decimal):
        number = Decimal(str(cell))
    else:
        raise CellError(cell.why if type(cell) is Unusable else "is not a number")
    if number.is_finite() and -_LIMIT < number < _LIMIT:
        number = number.quantize(_SIX_PLACES, ROUND_HALF_UP) + 0
        if -_LIMIT < number < _LIMIT:
            return number
    raise CellError("is too large: a value must be under 10,000,000,000")


def _read_number(text: str, mark: str | None, mark_in_column: Callable[[], str | None]) -> Decimal:
    readings = readings_of(text)
    if not readings:
        raise CellError("is not a number")
    if mark and mark not in readings:
        raise CellError(Text('is not a number with "{}" as its decimal mark', mark))
    if len(values := set(readings.values())) == 1:
        return values.pop()
    if mark := mark or mark_in_column():
        return readings[mark]
    low, high = map(plain_number, sorted(values, key=abs))
    raise CellError(
        Text(
            "is ambiguous: it may be {} or {}. Choose the decimal mark, or write one of those",
            low,
            high,
        )
    )


def truth_of(cell: Any) -> bool:
    if (truth := _TRUTHS.get(text_of(cell).lower())) is None:
        raise CellError("is neither yes nor no. Write 1 or 0")
    return truth


def date_of(cell: Any) -> dt.date:
    if isinstance(cell, dt.date):
        return cell.date() if isinstance(cell, dt.datetime) else cell
    text = text_of(cell)
    # With dots the day always comes first.
    spellings = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y"]
    spellings += ["%b %d, %Y", "%B %d, %Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"]
    dates = set()
    for spelling in ["%Y%m%d"] if len(text) == 8 and text.isdigit() else spellings:
        with suppress(ValueError):
            dates.add(dt.datetime.strptime(text, spelling).date())
    if len(dates) > 1:
        raise CellError(
            Text("is ambiguous: it may be {} or {}. Write one of those", min(dates), max(dates))
        )
    if not dates:
        raise CellError("is not a valid date. Write it as YYYY-MM-DD")
    return dates.pop()
