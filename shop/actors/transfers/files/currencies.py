"""The currency that a cell, a header or a title states. A sign may stand for several."""

import re
from functools import lru_cache

_DOLLARS = "USD CAD AUD NZD MXN SGD HKD BRL ARS CLP COP TWD"
_SIGNS = {
    "€": "EUR",
    "£": "GBP",
    "₹": "INR",
    "¥": "JPY CNY",
    "₩": "KRW",
    "₽": "RUB",
    "₺": "TRY",
    "zł": "PLN",
    "Kč": "CZK",
    "Fr": "CHF",
    "kr": "SEK NOK DKK ISK",
    "$": _DOLLARS,
    "US$": "USD",
    "C$": "CAD",
    "CA$": "CAD",
    "A$": "AUD",
    "AU$": "AUD",
    "NZ$": "NZD",
    "R$": "BRL",
    "MX$": "MXN",
    "S$": "SGD",
    "HK$": "HKD",
    "NT$": "TWD",
    "CN¥": "CNY",
}
# In headers and titles. No currency is counted in cents here, so such a column is refused.
_WORDS = {"euro": "EUR", "dollar": _DOLLARS, "cent": "", "centime": ""}

# A sign that we do not know still matches, and then stands for no currency.
SIGN = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺]|zł|kr\.?|Kč|Fr\.?)"
_MENTION = re.compile(rf"(?<![^\W\d_]){SIGN}(?![^\W\d_])|[$€£¥₹₩₽₺]|[^\W\d_]+")
_ANNOUNCED = re.compile(r"(?i)\b(?:prices|prix|amounts|currency|devise)\b(?:.*\b(?:in|en)\b)?(.*)")


@lru_cache(1000)
def is_code(text: str) -> bool:
    from babel.numbers import is_currency

    return len(text) == 3 and is_currency(text)


def _meaning(mention: str) -> frozenset[str] | None:
    if re.fullmatch(SIGN, mention):
        return frozenset(_SIGNS.get(mention.rstrip("."), "").split())
    if (word := mention.lower().removesuffix("s")) in _WORDS:
        return frozenset(_WORDS[word].split())
    # "all" and "top" are codes only in capitals.
    is_a_word = mention.lower() in ("all", "top", "try", "cup", "pen") and not mention.isupper()
    is_named = len(mention) == 3 and not is_a_word and is_code(mention.upper())
    return frozenset([mention.upper()]) if is_named else None


@lru_cache(4096)
def currencies_in(text: str) -> frozenset[str] | None:
    """Those that fit all that the text says. None if it names no currency."""
    meanings = [each for each in map(_meaning, _MENTION.findall(text[:200])) if each is not None]
    return frozenset.intersection(*meanings) if meanings else None


def without_currency(header: str) -> str:
    bare = _MENTION.sub(lambda found: found[0] * (_meaning(found[0]) is None), header[:200])
    return re.sub(r"(?i)[\W_](?:in|en)[\W_]*$", "", bare)


def announced_in(title: str) -> str | None:
    """The currency of a title such as "All prices in USD", as it is written there."""
    found = _ANNOUNCED.search(title[:200])
    first = found and _MENTION.search(found[1])
    return first[0] if first and _meaning(first[0]) is not None else None
