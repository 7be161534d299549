"""Every currency's signs and names, in English and where it is used. From Babel's CLDR data.

They only ever give cause for a question, as many are ordinary words too.
"""

import re
import unicodedata
from collections import defaultdict
from functools import cache, lru_cache
from typing import Any, NamedTuple

from shop.actors.transfers.files.cells import without_accents
from shop.actors.transfers.files.currencies import CODES_THAT_ARE_WORDS, currencies_in, is_code

_WORD = re.compile(r"[^\W\d_]+\.?|\S")


class _Known(NamedTuple):
    codes: set[str]
    signs: dict[str, set[str]]
    # Such as "zloty" and "рубль", in lower case and with no accents.
    nouns: dict[str, set[str]]


def _plain(word: str) -> str:
    return without_accents(word).casefold()


def _locale_data(language: str) -> Any:
    from babel import localedata

    data = localedata.load(language, merge_inherited=False)
    # Babel would keep all eighty, at a megabyte each, and hand this part out as the whole.
    localedata._cache.pop(language)
    return data


@cache
def _known() -> _Known:
    from babel import Locale, core, languages, localedata, numbers

    known, english = _Known(set(), defaultdict(set), defaultdict(set)), Locale("en")
    by_language = defaultdict(list)
    for country in core.get_global("territory_currencies"):
        for code in numbers.get_territory_currencies(country):
            known.codes.add(code)
            known.nouns[_plain(english.currencies.get(code, code).split()[-1])].add(code)
            for language in languages.get_official_languages(country, de_facto=True)[:1]:
                by_language[language].append((country, code))
    for language in filter(localedata.exists, by_language):
        data = _locale_data(language)
        for country, code in by_language[language]:
            known.signs[data["currency_symbols"].get(code, code).rstrip(".\u200f")].add(code)
            # The word that is not the country's.
            start = _plain(data["territories"].get(country, "-"))[:3]
            words = map(_plain, reversed(data["currency_names"].get(code, "").split()))
            if language != "en" and (
                nouns := [each for each in words if not each.startswith(start)]
            ):
                known.nouns[min(nouns, key=len)].add(code)
    return known


@lru_cache(4096)
def mentions_in(text: str, is_near: bool) -> list[frozenset[str]]:
    """Away from the price, only codes and signs count: a header `Peso` is a weight."""
    text = re.sub(r"(?<=[a-z]{3})(?=[A-Z])|(?i:\bper \w+)", " ", text[:300])
    found = [frozenset(_meaning(word, text, is_near)) for word in _WORD.findall(text)]
    ours = currencies_in(text) if "$" in text else None
    return [ours] if ours else list(filter(None, found))


def codes_with_the_sign(sign: str) -> frozenset[str]:
    return frozenset(_known().signs.get(sign, ()))


def _meaning(word: str, text: str, is_near: bool) -> set[str]:
    bare = word.rstrip(".")
    is_a_sign = len(bare) == 1 and unicodedata.category(bare) == "Sc"
    if len(bare) == 3 and bare.isascii() and (bare.isupper() or is_near or "_" in text):
        is_a_word = bare.lower() in CODES_THAT_ARE_WORDS and f"({bare.upper()})" not in text
        if not is_a_word and is_code(bare.upper()) and bare.upper() in _known().codes:
            return {bare.upper()}
    if not (is_a_sign or (is_near and bare.isalpha())):
        return set()
    known = _known()
    # A letter such as R is a sign only in brackets.
    if bare in known.signs and (not bare.isascii() or len(bare) > 1 or f"({bare})" in text):
        return known.signs[bare] | set(currencies_in(bare) or ())
    if is_a_sign:
        return set(currencies_in(bare) or ())
    plain, is_cut_short = _plain(bare), word != bare or not bare.isascii()
    in_english = currencies_in(bare) if len(bare) > 3 else None
    return set(in_english or ()) | {
        code
        for noun, codes in known.nouns.items()
        if _is_a_form_of(noun, plain, is_cut_short)
        for code in codes
    }


def _is_a_form_of(noun: str, word: str, may_be_cut_short: bool) -> bool:
    if noun.isascii():
        return len(noun) > 2 and word in (noun, f"{noun}s")
    if len(word) == 3 and may_be_cut_short:
        # Such as the first three letters of the rouble, or the consonants of the hryvnia.
        letters = iter(noun)
        return word[:2] == noun[:2] and all(each in letters for each in word)
    return word == noun or (
        len(noun) > 4 and word.startswith(noun[:-2]) and abs(len(word) - len(noun)) < 3
    )
