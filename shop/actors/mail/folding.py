"""Writing headers so that they arrive as they were given.

Python's own folding drops a name's quotes, loses spaces and encodes URLs, in ways that differ
from version to version. So each header gets its final text here, and is left alone after that.
"""

import re
from email import policy
from email.header import Header
from email.headerregistry import Address, AddressHeader, ParameterizedMIMEHeader
from email.message import EmailMessage
from typing import Any
from urllib.parse import quote

from shop.actors.mail.addresses import with_ascii_domain
from shop.errors import Refused
from shop.texts import Text

LINE_BREAKS = re.compile(r"[\r\n\v\f\x00\x1c-\x1e\x85\u2028\u2029]+")
_WIDTH, _LONGEST_LINE = 78, 998
# Programs read these, and do not decode encoded words in them.
_OF_URLS = re.compile(r"(?i)list-(?!id$)")


def one_line(text: str) -> str:
    return LINE_BREAKS.sub(" ", text).strip()


def fold_headers(part: EmailMessage) -> None:
    headers = list(part.raw_items())
    for name, _ in headers:
        del part[name]
    for name, value in headers:
        part.set_raw(name, _final_value(name, value))


def _final_value(name: str, value: Any) -> Any:
    if type(value) is str:
        # It came from a parsed mail, whose other bytes are UTF-8 by RFC 6532.
        if value.isascii() and not re.search(
            rf"\r(?!\n)|\n(?![ \t])|.{{{_LONGEST_LINE - 80}}}", value
        ):
            return value
        text = value.encode(errors="surrogateescape").decode()
        value = policy.default.header_factory(name, re.sub(r"[\r\n]", "", text))
    if isinstance(value, AddressHeader):
        return ",\r\n ".join(_group(name, each) for each in value.groups)
    if isinstance(value, ParameterizedMIMEHeader):
        if LINE_BREAKS.search(str(value)):
            raise Refused(Text("The mail's {} header holds a line break. Remove it.", name))
        return value
    text = one_line(str(value)) if LINE_BREAKS.search(str(value)) else str(value)
    if _OF_URLS.match(name):
        text = re.sub(r"[^\x00-\x7f]+", lambda found: quote(found[0]), text)
    lines = _wrapped(name, text)
    fits = max(map(len, lines)) + len(name) + 2 <= _LONGEST_LINE
    if _OF_URLS.match(name) and not fits:
        raise Refused(
            Text("The mail's {} header is over 998 characters long. Shorten its URL.", name)
        )
    is_plain = _OF_URLS.match(name) or (text.isascii() and "=?" not in text and fits)
    return "\r\n".join(lines) if is_plain else _encoded(name, text)


def _wrapped(name: str, text: str) -> list[str]:
    """Only before a space, which unfolding gives back."""
    lines, room = [""], _WIDTH - len(name) - 2
    for word in re.split(r"(?<=\S)(?=[ \t]+\S)", text):
        if lines[-1] and len(lines[-1]) + len(word) > room:
            lines, room = [*lines, ""], _WIDTH
        lines[-1] += word
    return lines


def _encoded(name: str, text: str, width: int = 76) -> str:
    return Header(text, "utf-8", width, header_name=name).encode(linesep="\r\n")


def _group(header: str, group: Any) -> str:
    people = ",\r\n ".join(_person(header, each) for each in group.addresses)
    return (
        people
        if group.display_name is None
        else f"{_phrase(header, group.display_name)} : {people};"
    )


def _person(header: str, person: Address) -> str:
    address = with_ascii_domain(person.addr_spec)
    return f"{_phrase(header, person.display_name)} <{address}>" if person.display_name else address


def _phrase(header: str, text: str) -> str:
    text = one_line(text)
    if not text.isascii() or "=?" in text or len(text) > 400:
        # Python's parser, for one, puts a space between a name's encoded words.
        return _encoded(header, text, width=700)
    return str(Address(text, "a", "b")).removesuffix(" <a@b>")
