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
_WORDS = {
    "euro": "EUR",
    "dollar": _DOLLARS,
    "sterling": "GBP",
    "pound": "GBP",
    "franc": "CHF",
    "yen": "JPY",
    "kronor": "SEK",
    "kroner": "NOK DKK",
    "cent": "",
    "centime": "",
}
CODES_THAT_ARE_WORDS = ("all", "top", "try", "cup", "pen", "gel", "mop", "bob", "sos")

# A sign that we do not know still matches, and then stands for no currency.
SIGN = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺]|zł|kr\.?|Kč|Fr\.?)"
_MENTION = re.compile(rf"(?<![^\W\d_]){SIGN}(?![^\W\d_])|[$€£¥₹₩₽₺]|[^\W\d_]+")
_ABOUT_PRICES = re.compile(
    r"(?i)\b(?:pric(?:e|ing)|pri[xj]|preis|precio|prezz|tarif|amount|currency|devise|währung)"
)
_INTRODUCES = {"in", "en", "currency", "devise", "währung"}
_SUM = re.compile(rf"{SIGN}\s?\d|(?<![\d.,])(?!20\d\d\b)\d[\d.,]*\s?(?:{SIGN}|[A-Z]{{3}}\b)")


@lru_cache(1000)
def is_code(text: str) -> bool:
    from babel.numbers import is_currency

    return len(text) == 3 and is_currency(text)


def _words(text: str) -> list[str]:
    """Those of `priceUSD` are two. "Per pound" names no currency."""
    return _MENTION.findall(re.sub(r"(?<=[a-z]{3})(?=[A-Z])|(?i:\bper \w+)", " ", text[:200]))


def _meaning(mention: str) -> frozenset[str] | None:
    if re.fullmatch(SIGN, mention):
        return frozenset(_SIGNS.get(mention.rstrip("."), "").split())
    if (word := mention.lower().removesuffix("s")) in _WORDS:
        return frozenset(_WORDS[word].split())
    # "all" and "top" are codes only in capitals.
    is_a_word = mention.lower() in CODES_THAT_ARE_WORDS and not mention.isupper()
    is_named = len(mention) == 3 and not is_a_word and is_code(mention.upper())
    return frozenset([mention.upper()]) if is_named else None


@lru_cache(4096)
def currencies_in(text: str) -> frozenset[str] | None:
    """Those that fit all that the text says. None if it names no currency."""
    meanings = [each for each in map(_meaning, _words(text)) if each is not None]
    return frozenset.intersection(*meanings) if meanings else None


def currency_words(text: str) -> str:
    return " ".join(word for word in _words(text) if _meaning(word) is not None)


def without_currency(header: str) -> str:
    bare = _MENTION.sub(lambda found: found[0] * (_meaning(found[0]) is None), header[:200])
    return re.sub(r"(?i)[\W_](?:in|en)[\W_]*$", "", bare)


def announced_in(title: str) -> str:
    """The currency of a title such as "Price list (USD)", as it is written there.

    A name, as in "Sterling Tools", or a sum, as in "free over £500", announces none.
    """
    if not _ABOUT_PRICES.search(title := title[:200]):
        return ""
    words = _words(_SUM.sub(" ", title))

    def announces(word: str, before: list[str]) -> bool:
        if len(word) != 3:
            # As in "in US dollars".
            is_introduced = _INTRODUCES.intersection(map(str.lower, before[-2:]))
            return bool(is_introduced or f"({word})" in title or re.fullmatch(SIGN, word))
        # Three letters may be any word, unless they are in capitals or follow "in".
        is_in_capitals = word.isupper() and word.lower() not in CODES_THAT_ARE_WORDS
        return is_in_capitals or bool(_INTRODUCES.intersection(map(str.lower, before[-1:])))

    return currency_words(" ".join(e for i, e in enumerate(words) if announces(e, words[:i])))
