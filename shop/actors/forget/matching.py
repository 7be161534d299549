"""Finding one whole address, in any case, in texts and in JSON."""

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import idna

from shop.actors.mail.addresses import address_key, with_ascii_domain

ERASED = "[forgotten]"
# Not inside a longer address. A quoted text may have `\n` or `b'` right before it.
_BEFORE = r"(?:(?<=\\[nrt])|(?<![\w.+%-])(?<![^\Wb]'))"
_AFTER = r"(?![\w-]|\.\w)"


class Person:
    def __init__(self, address: str) -> None:
        self.key = address_key(address)
        on_the_wire = with_ascii_domain(address)
        forms = {address, on_the_wire}
        with suppress(ValueError):
            local, _, domain = on_the_wire.rpartition("@")
            forms.add(f"{local}@{idna.decode(domain)}")
        forms |= {quote(each, safe=safe) for each in forms for safe in ("", "@")}
        either = "|".join(map(re.escape, sorted(forms)))
        self._pattern = re.compile(f"{_BEFORE}(?:{either}){_AFTER}", re.IGNORECASE)

    def is_(self, address: str) -> bool:
        return self._pattern.fullmatch(address) is not None

    def is_in(self, text: str) -> bool:
        return self.erased_from(text) != text

    def erased_from(self, text: str) -> str:
        if "@" not in text and "%40" not in text:
            return text
        # In JSON, an accent or a line end before the address is spelled with a backslash.
        if "\\" in text and text[:1] in '[{"':
            with suppress(ValueError, RecursionError):
                erased = self._erased_from_data(data := json.loads(text))
                return text if erased == data else json.dumps(erased)
        return self._pattern.sub(ERASED, text)

    def _erased_from_data(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {
                self.erased_from(key): self._erased_from_data(each) for key, each in data.items()
            }
        if isinstance(data, list):
            return list(map(self._erased_from_data, data))
        return self.erased_from(data) if isinstance(data, str) else data
