"""Which encoding a text file has, and telling the user when that was assumed."""

import codecs
from collections.abc import Iterable
from contextlib import suppress
from itertools import filterfalse, islice
from pathlib import Path

from shop.actors.transfers.files.questions import Question
from shop.errors import Refused
from shop.texts import Text

_BLOCK = 2**16
_KNOWN = ["utf-8", "utf-8-sig", "utf-16", "cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp932"]


def encoding_of(path: Path, given: str | None) -> str:
    if given:
        try:
            with path.open(encoding=given, errors="replace") as text:
                text.read(1)
        except UnicodeError:
            raise not_text() from None
        except (LookupError, ValueError):
            raise Refused(
                Text('"{}" is no encoding. Name one such as utf-8 or cp1250.', given)
            ).about("encoding") from None
    else:
        import chardet

        if not (given := chardet.detect(_sample(path), include_encodings=_KNOWN)["encoding"]):
            raise not_text()
    name = codecs.lookup(given).name
    return "utf-8-sig" if name == "utf-8" else name


def _sample(path: Path) -> bytes:
    """Whole lines from the first part of the file that is more than ASCII."""
    with path.open("rb") as source:
        while True:
            block = source.read(_BLOCK) + source.readline(_BLOCK)
            if not block.isascii() or b"\0" in block or not source.peek(1):
                # One stray escape would make a whole list pass for binary.
                return block if b"\0" in block else block.replace(b"\x1b", b"")


def is_unicode(encoding: str) -> bool:
    return encoding.startswith("utf")


def encoding_questions(detected: str, texts: Iterable[str]) -> list[Question]:
    """One Western file in six is taken for something else, so only the user can tell."""
    if is_unicode(detected) or detected in ("cp1252", "ascii"):
        return []
    raw = (text[:60].encode(detected, "replace") for text in texts if not text.isascii())
    differing = (each for each in raw if each.decode(detected) != each.decode("cp1252", "replace"))
    if not (sample := b", ".join(islice(differing, 3))):
        return []
    readings: dict[str, str] = {}
    for each in (detected, *filterfalse(is_unicode, _KNOWN)):
        with suppress(UnicodeError):
            readings.setdefault(sample.decode(each), each)
    choices = [(encoding, text) for text, encoding in readings.items()]
    return [Question("encoding", "The file is not Unicode. Which of these reads right?", choices)]


def encoding_notices(path: Path, assumed: str) -> list[str]:
    """Nearly any bytes pass for Windows-1252, so only the user can tell whether it is right."""
    if assumed != "cp1252":
        return []
    lines = _sample(path).decode(assumed, "replace").splitlines()
    words = [word for line in lines if not line.isascii() for word in line.split()]
    if not (sample := " ".join(word[:60] for word in words if not word.isascii())[:80]):
        return []
    return [
        Text(
            'The file is not Unicode, and was read as Windows-1252: "{}". If that looks '
            "wrong, save it as UTF-8, or name its encoding with --encoding.",
            sample,
        )
    ]


def not_text() -> Refused:
    return Refused(
        "The file is not text in UTF-8, UTF-16 or Windows-1252. If it is text, name its encoding "
        "with --encoding, or save it as UTF-8. If it is a workbook, save it as .xlsx."
    )
