"""What a person types in the search box, as a condition on jobs in any state.

Every word must be found, in any order and any case, with or without accents.
"""

import re
import unicodedata
from collections import defaultdict
from functools import cache
from typing import Any

import sqlalchemy as sa

from shop.db.dialects import storable

_MOST_WORDS = 8
_PART_OF_AN_ID = re.compile(r"[0-9a-fA-F-]{8,36}")
_LATIN = range(0x41, 0x250)


def matching(search: str, job_id: Any, *texts: Any, number: Any = None) -> Any:
    """All are columns. `number` is for the failed jobs, which have one."""
    text: Any = sa.func.coalesce(texts[0], "")
    for more in texts[1:]:
        text += " " + sa.func.coalesce(more, "")
    conditions = []
    for word in _words_in(search):
        # A pattern, since no collation that ignores accents exists on all three databases.
        found = [text.regexp_match(_pattern_for(word))]
        if number is not None and re.fullmatch(r"#?[0-9]{1,18}", word):
            found.append(number == int(word.lstrip("#")))
        if _PART_OF_AN_ID.fullmatch(word):
            found.append(job_id.contains(word.lower()))
        conditions.append(sa.or_(*found))
    return sa.and_(sa.true(), *conditions)


def matches(search: str, job_id: str, *texts: str | None) -> bool:
    """The same, for texts that are not stored."""
    text = " ".join(filter(None, texts))
    return all(
        re.search(_pattern_for(word), text)
        or (_PART_OF_AN_ID.fullmatch(word) and word.lower() in job_id)
        for word in _words_in(search)
    )


def _words_in(search: str) -> list[str]:
    return unicodedata.normalize("NFC", storable(search, 200)).split()[:_MOST_WORDS]


def _pattern_for(word: str) -> str:
    return "".join(map(_any_form_of, word))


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
