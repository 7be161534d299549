"""Our own messages, which are made in English long before anyone knows who will read them.

A message's id is its wording, as in gettext. One with values keeps the two apart, in memory
and in the `wordings` column beside it, so that a page can give it in another language.
"""

import json
from collections.abc import Callable, Iterable
from typing import Any, Self


class Text(str):
    """Each `{}` of the wording takes a value. Of those, only another `Text` is translated."""

    wording: str
    values: tuple[str, ...]

    def __new__(cls, wording: str, *given: object) -> Self:
        if isinstance(wording, cls):
            return wording
        values = tuple(map(str, given))
        text = super().__new__(cls, wording.format(*values) if values else wording)
        text.wording, text.values = wording, values
        return text

    def __str__(self) -> Self:
        # So that `str(error)` keeps the wording too.
        return self

    def __getnewargs__(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.wording, *self.values

    def translated(self, translate: Callable[[str], str]) -> str:
        values = [
            each.translated(translate) if isinstance(each, Text) else each for each in self.values
        ]
        return translate(self.wording).format(*values) if values else translate(self.wording)


def joined(texts: Iterable[str]) -> Text:
    parts = list(map(Text, texts))
    return Text(" ".join(["{}"] * len(parts)), *parts)


def wordings_of(*texts: object) -> str | None:
    """For the `wordings` column. A text with no values is its own id, and needs none."""
    with_values = [_as_lists(each) for each in texts if isinstance(each, Text) and each.values]
    return json.dumps(with_values) if with_values else None


def texts_in(wordings: str | None) -> dict[Any, Text]:
    """By their English. So a text that has been changed since finds none, and stays as it is."""
    return {text: text for text in map(_from_lists, json.loads(wordings or "[]"))}


def with_wording(text: Any, wordings: str | None) -> Any:
    return texts_in(wordings).get(text, text)


def reason_columns(reason: str | None) -> dict[str, str | None]:
    return {"reason": reason, "wordings": wordings_of(reason)}


def _as_lists(text: str) -> Any:
    return [text.wording, *map(_as_lists, text.values)] if isinstance(text, Text) else text


def _from_lists(stored: Any) -> Any:
    return stored if isinstance(stored, str) else Text(stored[0], *map(_from_lists, stored[1:]))
