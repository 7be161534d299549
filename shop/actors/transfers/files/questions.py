"""What a file leaves open, and the user's answers."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from shop.actors.transfers.files.currencies import is_code
from shop.actors.transfers.files.headers import LEFT_OUT
from shop.actors.transfers.files.sheets import separator_named
from shop.errors import Refused
from shop.texts import joined


@dataclass(frozen=True)
class Answers:
    # A column's name, and the header that the user says it has.
    columns: Mapping[str, str] = field(default_factory=dict)
    decimal: str | None = None
    encoding: str | None = None
    currency: str | None = None
    separator: str | None = None
    # From 1. With 0 there is no header, and the columns are called A, B and so on.
    header_row: int | None = None
    # For a mailing: the values of its consent column that mean "send".
    send_if: Sequence[str] | None = None

    def checked(self) -> "Answers":
        """With the currency and the separator as they are meant, however they were typed."""
        if self.decimal not in (None, ".", ","):
            raise Refused('The decimal mark is "." or ",".').about("decimal")
        if not (self.header_row is None or (type(self.header_row) is int and self.header_row >= 0)):
            raise Refused("The header's row is a number from 1, or 0 for none.").about("header_row")
        if (currency := self.currency and self.currency.strip().upper()) and not is_code(currency):
            raise Refused("The currency is a code of three letters, such as EUR.").about("currency")
        separator = self.separator and separator_named(self.separator)
        return replace(self, currency=currency or None, separator=separator or None)

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value or value == 0}

    def over(self, others: "Answers") -> "Answers":
        # A header that is now one column's is no longer another's.
        kept = {
            name: each
            for name, each in others.columns.items()
            if each not in self.columns.values() or each == LEFT_OUT
        }
        return replace(replace(others, **self.given()), columns={**kept, **self.columns})


class Layout(NamedTuple):
    """The answers that were given for a file, for the next one that has its headers."""

    id: int
    signature: str
    answers: Answers
    # What they overruled, such as a currency that a column stated. Any other is a new doubt.
    stated: list[str]


class Question(NamedTuple):
    # The field of `Answers` that settles it, or "column-" and a column's name. An answer about
    # "consent" is a header and a value, with a tab between them.
    about: str
    text: str
    # Each possible answer, with what the file would then read as.
    choices: Sequence[tuple[str, str]] = ()

    def with_flags(self) -> str:
        return self.text + "".join(
            f"\n  {self._flags(value)}   {sample}".rstrip() for value, sample in self.choices
        )

    def _flags(self, value: str) -> str:
        if self.about != "consent":
            return shlex.join([f"--{self.about.replace('_', '-')}", value])
        header, _, yes = value.partition("\t")
        return shlex.join(["--column", f"consent={header}", *["--send-if", yes] * bool(yes)])


class Reading(NamedTuple):
    """How the file was read, for want of answers."""

    headers: list[str]
    guesses: Mapping[str, str]
    answers: Answers
    # The first rows, from the top of the file, each with its number.
    sample: list[tuple[int, list[str]]]


class OpenQuestions(Refused):
    def __init__(self, questions: Sequence[Question], reading: Reading) -> None:
        texts = [each.with_flags() for each in questions]
        super().__init__(
            "\n".join(texts)
            if any(e.choices for e in questions)
            else joined(each.text for each in questions)
        )
        self.questions = questions
        self.reading = reading
