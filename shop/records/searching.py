"""What a person types in the search box, as a condition on jobs in any state.

Every word must be found, in any order and any case, with or without accents.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import sqlalchemy as sa

from shop.db.dialects import storable

_MOST_WORDS = 8
_PART_OF_AN_ID = re.compile(r"[0-9a-fA-F-]{8,36}")
_LATIN = range(0x41, 0x250)
_AROUND_A_WORD = "().,:;«»“”\"'’"
# Each may be typed for the other.
_SPELLINGS = {"oe": "œŒ", "ae": "æÆ", "ss": "ßẞ", "'": "’ʼ"}
_PLACEHOLDER = re.compile(r"\{\d*\}")
# A shorter word, or a shorter piece of a wording, would be found nearly everywhere.
_SHORTEST_TRANSLATED = 4


@dataclass(frozen=True)
class Search:
    text: str
    # Our messages are stored in English. For each wording, what the reader sees in its place.
    translations: Mapping[str, str] = field(default_factory=dict)
    # It reads this many of the newest jobs in each state, as no index can serve it.
    depth: int | None = None

    def condition(self, ids: Sequence[Any], texts: Sequence[Any], number: Any = None) -> Any:
        """All are columns. `number` is for the failed jobs, which have one."""
        text: Any = sa.func.coalesce(texts[0], "")
        for more in texts[1:]:
            text += " " + sa.func.coalesce(more, "")
        conditions = []
        for word, pattern in self._patterns.items():
            # A pattern, since no collation that ignores accents exists on all three databases.
            found = [text.regexp_match(pattern)]
            if number is not None and re.fullmatch(r"#?[0-9]{1,18}", word):
                found.append(number == int(word.lstrip("#")))
            if _PART_OF_AN_ID.fullmatch(word):
                found += [each.contains(word.lower()) for each in ids]
            conditions.append(sa.or_(*found))
        return sa.and_(sa.true(), *conditions)

    def matches(self, ids: Sequence[str | None], texts: Sequence[str | None]) -> bool:
        """The same, for texts that are not stored."""
        id_text, text = (" ".join(filter(None, each)) for each in (ids, texts))
        return all(
            re.search(pattern, text) or (_PART_OF_AN_ID.fullmatch(word) and word.lower() in id_text)
            for word, pattern in self._patterns.items()
        )

    def floor(self, connection: sa.Connection, order: Any, conditions: Sequence[Any]) -> Any:
        """The value of that indexed column from which on rows are left unread. None if none is."""
        if self.depth is None:
            return None
        newest = sa.select(order).where(*conditions).order_by(order.desc())
        return connection.scalar(newest.offset(self.depth).limit(1))

    @cached_property
    def _patterns(self) -> dict[str, str]:
        """The shortest first, so that most rows are spared the others."""
        words = unicodedata.normalize("NFC", storable(self.text, 200)).split()[:_MOST_WORDS]
        # A `#` stays in the key, where it marks a failed job's number.
        patterns = {
            word: "|".join([_pattern_for(word.lstrip("#") or word), *self._stored_as(word)])
            for word in (each.strip(_AROUND_A_WORD) or each for each in words)
        }
        return dict(sorted(patterns.items(), key=lambda each: len(each[1])))

    def _stored_as(self, word: str) -> list[str]:
        """Patterns for the wordings in whose translation a word begins so."""
        if len(word) < _SHORTEST_TRANSLATED:
            return []
        begins = re.compile(rf"\b{_pattern_for(word)}")
        pieces = {
            max(_PLACEHOLDER.split(wording), key=len)
            for wording, shown in self.translations.items()
            if begins.search(shown) and not begins.search(wording)
        }
        return [
            "".join(map(_escaped, piece[:60]))
            for piece in sorted(pieces)
            if len(piece.strip()) >= _SHORTEST_TRANSLATED
        ]


def _pattern_for(word: str) -> str:
    for plain, others in _SPELLINGS.items():
        word = re.sub(f"[{others}]", plain, word)
    pattern = ""
    for piece in re.findall("|".join([*_SPELLINGS, "."]), word, re.IGNORECASE):
        letters, others = "".join(map(_any_form_of, piece)), _SPELLINGS.get(piece.lower(), "")
        pattern += f"({letters}|[{others}])" if others else letters
    return pattern


def _bare(letter: str) -> str:
    """By its name, as a stroke is no accent that Unicode would take off."""
    plain = unicodedata.name(letter, "").partition(" WITH ")[0]
    return (plain[-1] if re.fullmatch("LATIN .* LETTER .", plain) else letter).lower()


@cache
def _latin_forms() -> dict[str, set[str]]:
    forms = defaultdict(set)
    for letter in filter(str.isalpha, map(chr, _LATIN)):
        forms[_bare(letter)].add(letter)
    return dict(forms)


def _escaped(letter: str) -> str:
    return f"\\{letter}" if letter.isascii() and not letter.isalnum() else letter


def _any_form_of(letter: str) -> str:
    if not letter.isalpha():
        return _escaped(letter)
    cases = {each for each in (letter, letter.lower(), letter.upper()) if len(each) == 1}
    return f"[{''.join(sorted(cases | _latin_forms().get(_bare(letter), set())))}]"
