"""What a person types in the search box, as a condition on the failed jobs."""

import re
import unicodedata
from collections import defaultdict
from functools import cache
from typing import Any

import sqlalchemy as sa

from shop.db.dialects import storable
from shop.db.tables import failed_jobs

_c = failed_jobs.c
_MOST_WORDS = 8
_LATIN = range(0x41, 0x250)


def matching(search: str) -> Any:
    """Every word must be found, in any case, with or without accents."""
    words = unicodedata.normalize("NFC", storable(search, 200)).split()[:_MOST_WORDS]
    return sa.and_(sa.true(), *map(_has_word, words))


def _has_word(word: str) -> Any:
    text = _c.description + " " + _c.reason + " " + _c.actor
    # A pattern, since no collation that ignores accents exists on all three databases.
    found: list[Any] = [text.regexp_match("".join(map(_any_form_of, word)))]
    if number := re.fullmatch(r"#?([0-9]{1,18})", word):
        found.append(_c.id == int(number[1]))
    if re.fullmatch(r"[0-9a-fA-F-]{8,36}", word):
        found.append(_c.job_id.contains(word.lower()))
    return sa.or_(*found)


def _bare(letter: str) -> str:
    return unicodedata.normalize("NFD", letter)[0].lower()


@cache
def _latin_forms() -> dict[str, set[str]]:
    forms = defaultdict(set)
    for letter in filter(str.isalpha, map(chr, _LATIN)):
        forms[_bare(letter)].add(letter)
    return dict(forms)


def _any_form_of(letter: str) -> str:
    if not letter.isalpha():
        return f"\\{letter}" if letter.isascii() and not letter.isalnum() else letter
    cases = {each for each in (letter, letter.lower(), letter.upper()) if len(each) == 1}
    return f"[{''.join(sorted(cases | _latin_forms().get(_bare(letter), set())))}]"
