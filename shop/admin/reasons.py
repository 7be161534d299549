"""Our own reasons, in the page's language and with the page's controls in place of flags.

A reason is stored as finished English, long before anyone knows who will read it. So it is
recognized here, sentence by sentence. Whatever is not, such as a server's words, stays as it is.
"""

import re
import tomllib
from functools import cache
from importlib.resources import files

from shop.admin.language import language

_SENTENCE_END = re.compile(r"(?<=[.?]) (?=[A-Z`])")
_LONGEST_SENTENCE = 2000
_DEEPEST = 2


@cache
def _patterns(code: str) -> list[tuple[re.Pattern[str], str]]:
    """The more words one has of its own, the earlier it is tried."""
    source = files("shop.admin") / "translations" / f"reasons.{code}.toml"
    wordings = tomllib.loads(source.read_text("utf-8"))
    return [
        (
            re.compile("(.+?)".join(map(re.escape, english.split("{}"))), re.DOTALL),
            wordings[english],
        )
        for english in sorted(wordings, key=lambda each: -len(each.replace("{}", "")))
    ]


def in_page_words(text: str | None) -> str:
    return reworded(text or "", language())


def reworded(text: str, code: str) -> str:
    return " ".join(filter(None, (_one(each, code) for each in _SENTENCE_END.split(text))))


def _one(sentence: str, code: str, depth: int = 0) -> str:
    # A value that the user gave stands in quotes, and is never reworded.
    is_a_value = depth and sentence.startswith('"')
    if is_a_value or depth > _DEEPEST or len(sentence) > _LONGEST_SENTENCE:
        return sentence
    for pattern, wording in _patterns(code):
        if found := pattern.fullmatch(sentence):
            parts = (
                part if sentence[: found.start(at)].endswith('"') else _one(part, code, depth + 1)
                for at, part in enumerate(found.groups(), start=1)
            )
            return wording.format(*parts)
    return sentence
