"""One mail address: whether it is valid, its form on the wire, and its digest."""

import hashlib
import re
import unicodedata
from contextlib import suppress
from email import policy
from email.errors import MessageError
from email.utils import parseaddr
from typing import Any

import idna

from shop.errors import Refused
from shop.texts import Text

_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"
_VALID = re.compile(rf"{_ATOM}(\.{_ATOM})*@([^\W_]([\w-]*[^\W_])?\.)+[^\W\d_][\w-]+")


def with_ascii_domain(address: str) -> str:
    """Punycode, which every server takes. Raises `ValueError` for a domain that cannot exist."""
    local, _, domain = address.rpartition("@")
    return address if domain.isascii() else f"{local}@{idna.encode(domain, uts46=True).decode()}"


def address_in(typed: str) -> str | None:
    """From an address as people type it, alone or after a name. None if it is not valid."""
    typed = unicodedata.normalize("NFC", typed.strip())
    is_named = typed.endswith(">") and typed.count("@") == 1
    address = parseaddr(typed)[1] if is_named else typed.removeprefix("mailto:")
    try:
        return (
            address
            if len(address) <= 254 and _VALID.fullmatch(with_ascii_domain(address))
            else None
        )
    except ValueError:
        return None


def required_address(typed: str) -> str:
    if (address := address_in(typed)) is None:
        raise Refused(
            Text('"{}" is no mail address. Write one such as ann@example.com.', typed[:100])
        )
    return address


def check_sender(typed: str) -> None:
    """It may have a name, and its domain may be a bare host, as in development."""
    with suppress(ValueError, IndexError, AttributeError, MessageError):
        header: Any = policy.default.header_factory("From", typed)
        people = header.addresses
        if people and typed.isprintable() and all(each.username and each.domain for each in people):
            return
    if "," in typed.partition("<")[0] and "<" in typed:
        raise Refused("Put quotes around a sender's name that has a comma.").about("sender")
    raise Refused("The sender is an address, such as shop@example.com.").about("sender")


def address_key(address: str) -> str:
    """The same in any case, and for both forms of an accented domain."""
    plain = unicodedata.normalize("NFC", with_ascii_domain(address)).lower()
    return hashlib.sha256(plain.encode(errors="replace")).hexdigest()
